"""Finding and decoding songs."""
