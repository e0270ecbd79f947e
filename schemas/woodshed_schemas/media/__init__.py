"""Which files are songs or pictures, by their names and first bytes. Host and trainer must agree on it."""
