"""Labels and tables as people write them. The trainer reads them, and the host edits the sheet in a LABELS folder."""
