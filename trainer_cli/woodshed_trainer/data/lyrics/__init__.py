"""Lyrics with the time of each line: reading them, writing them, and cutting a song along them."""
