"""Text as people read it: numbers with their units, and what users typed."""
