"""Trying a machine, or a model on it."""
