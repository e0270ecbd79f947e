"""Optimizers and learning-rate schedules, for every family."""
