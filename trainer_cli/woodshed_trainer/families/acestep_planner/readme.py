"""How to play a planner's adapter, as its README and the answer to `woodshed export` say it."""

from ..readme import Advice, Notes

EXPERIMENTAL = (
    "Planner adapters are experimental: the only evidence that they help is one other trainer's report, "
    "and nobody has compared one with simply switching planning off."
)
_IN_APP = (
    "Keep caption rewriting (`use_cot_caption`) off, since it loses the trigger. "
    'On a Mac, untick "MLX DiT" if you also load an adapter for the transformer, since that path ignores adapters.'
)
_ABOUT = (
    "It changes the language model that plans a song's arrangement and structure, and does nothing while planning is "
    "off. It is not for the transformer, whose own adapter gives the sound; the two can be played together."
)
_PLAYBACK = (
    "Play it at strength 1; its alpha is already folded into the weights. If songs loop, drone or end early, "
    "use an earlier step."
)


def advice(notes: Notes) -> Advice:
    return Advice(
        "the planner of ACE-Step 1.5",
        notes,
        playback=[_PLAYBACK],
        in_brief=[EXPERIMENTAL],
        in_player={"acestep": _IN_APP},
        about=[_ABOUT, EXPERIMENTAL],
        hearing="--planner MODEL --planner-adapter FOLDER",
    )
