"""How each kind of model is meant to be played."""

# For a model that is not distilled.
STEPS = 50
GUIDANCE = 7

DISTILLED_STEPS = 8
