"""What host and trainer agree on about pictures."""
