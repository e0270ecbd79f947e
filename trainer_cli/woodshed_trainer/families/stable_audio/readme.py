"""What to set in each player, as the README beside an adapter and the answer to `woodshed export` say it."""

from woodshed_schemas.messages import figure
from woodshed_schemas.models.stable_audio import BASES

from ..readme import Advice, Notes
from .playback import GUIDANCE, STEPS

PLAYBACK = (
    "Play it at strength "
    + figure("strength", 1)
    + f": with {STEPS} steps and guidance {GUIDANCE} on the -base model, "
    "or 8 steps and no guidance (1) on the distilled one."
)
_IN_COMFYUI = (
    "In the KSampler, guidance is cfg, and the sampler is euler for the -base model or lcm for the distilled one."
)
_SINGULAR_VECTORS = (
    "The file holds no singular vectors. They come from the model, so it needs that same one. "
    f"If that has a `{BASES}`, set `svd_bases_path` in its config."
)


def advice(notes: Notes) -> Advice:
    in_player = {"comfyui": _IN_COMFYUI}
    if notes["kind"].endswith("-xs"):
        in_player["stable-audio"] = _SINGULAR_VECTORS
    return Advice("Stable Audio 3", notes, [PLAYBACK], [PLAYBACK], in_player)
