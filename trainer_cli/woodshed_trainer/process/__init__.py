"""The child's entry: arguments in, events out. This file imports nothing, so `inspect` loads no torch."""
