"""Keeping a live run's status.json and events.jsonl, for the guard and for the script when it runs alone.

Nothing in this package may import Pydantic, which would add half to every guard's memory.
"""
