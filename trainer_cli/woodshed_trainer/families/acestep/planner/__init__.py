"""The language model that plans a song as audio codes. Sampling and the planner's own family both use it."""
