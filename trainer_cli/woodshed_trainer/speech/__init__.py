"""Finding when each line of a song is sung, with a speech model."""
