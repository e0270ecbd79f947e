"""Functions for an assistant app's own executor, and the picture app's bridge."""
