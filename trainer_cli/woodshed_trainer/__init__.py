"""The trainer: scan, encode and cache, loop, export. It knows nothing of the host."""
