"""A module for each screen. A function named for the screen shows it, and the others carry out its forms."""
