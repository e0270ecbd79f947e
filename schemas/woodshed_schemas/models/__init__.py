"""Recognising a model's files without loading them."""
