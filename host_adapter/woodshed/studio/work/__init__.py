"""What the studio knows and does, apart from HTTP."""
