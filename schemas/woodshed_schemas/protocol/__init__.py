"""What host and trainer say to each other: requests, items and the report."""
