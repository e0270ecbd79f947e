"""The parts of a model that are written once for all families."""
