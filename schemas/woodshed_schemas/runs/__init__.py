"""The run folder and its records, and checking what is asked of a run."""
