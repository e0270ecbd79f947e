"""A catalogue as its owner keeps it: what to leave out, and which files are one song."""
