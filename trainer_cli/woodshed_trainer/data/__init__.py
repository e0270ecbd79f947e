"""Reading the user's folder. Scanning imports no torch, so `inspect` starts at once."""
