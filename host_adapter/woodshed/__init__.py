"""Teach a generative model your own songs or pictures, under supervision."""
