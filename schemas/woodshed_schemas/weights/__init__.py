"""A model's weight files, as far as they can be read without loading a tensor."""
