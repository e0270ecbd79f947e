"""What the host and the trainer agree on: settings, events and the run folder."""
