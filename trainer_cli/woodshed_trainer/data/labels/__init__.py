"""What the user wrote about the songs, however it was saved.

Nothing is dropped or guessed in silence: each reader takes a `warn`, which already names the file.
"""
