"""From settings and items to a `Setup`: precision, length, memory and time."""
