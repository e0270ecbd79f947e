"""The guard: one small process per run, which outlives the host and answers for the trainer.

Nothing in this package may import Pydantic, which would add half to every guard's memory. What the
guard must know of the schemas, it is handed in its GuardConfig.
"""
