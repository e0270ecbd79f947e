"""Finding and reading the user's own files."""
