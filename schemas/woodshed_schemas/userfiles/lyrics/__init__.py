"""Lyrics as rows and as LRC, which the trainer reads and the studio edits."""
