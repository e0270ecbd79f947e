"""What to set in each player, as the README beside an adapter and the answer to `woodshed export` say it."""

from woodshed_schemas.messages import figure

from ..readme import Advice, Notes, bullets
from .playback import BASE, SFT, TURBO, Playback, named_playback, variant_playback

_PLAYERS = {
    "acestep": "Turn Think off, and keep DCW, its wavelet correction, off for base and SFT, which "
    "it garbles. From Python, REST or its command line those are `thinking` and `dcw_enabled`, and older versions "
    'have DCW on for every model. On a Mac, untick "MLX DiT" before starting its service, since '
    "that path ignores adapters.",
    "comfyui": "Turn `generate_audio_codes` off in the TextEncodeAceStepAudio1.5 node. Steps and guidance "
    "(cfg) go in the KSampler, with euler and simple, and the shift in ModelSamplingAuraFlow.",
    "diffusers": "Pass `num_inference_steps`, `guidance_scale` and `shift` to the pipeline.",
}


def trained_playback(notes: Notes) -> Playback:
    """Notes of format 1 lack DCW, and give turbo-shift1 the shift of the other turbo models."""
    if "guidance" not in notes:  # only the model's name can tell
        return named_playback(notes["model"] or "")
    if notes["guidance"] <= 1:
        return variant_playback(notes["model"] or "", turbo=True)
    return Playback(notes["steps"], notes["guidance"], notes["shift"])


def _settings(playback: Playback, target: str | None) -> str:
    """DCW is a setting of the ACE-Step app's alone. With no target, it is for every player."""
    numbers = f"{playback.steps} steps, guidance {playback.guidance:g} and shift {playback.shift:g}"
    dcw = f"DCW {'on' if playback.dcw else 'off'}"
    endings = {"acestep": f" and {dcw}", None: f" and {dcw} in the ACE-Step app"}
    return f"{numbers}, with the Euler sampler{endings.get(target, '')}"


def _planner_advice(notes: Notes) -> str:
    share = notes.get("hint_prob")
    if share:
        return f"It trained with a plan's hints on {share:.0%} of its clips, so try it with the planner on as well."
    return "It was trained without the planning language model, whose plan can hide what it has learned."


def advice(notes: Notes) -> Advice:
    own = trained_playback(notes)
    target = notes.get("for")  # a run's own adapter has none
    where = "" if notes["model"] else " on the base model"
    in_brief = ["Play it at strength " + figure("strength", 1) + f"{where}: {_settings(own, target)}."]
    if own != TURBO:
        in_brief.append(f"On the usual turbo model: {_settings(TURBO, target)}.")
    if "hint_prob" in notes:
        in_brief.append(_planner_advice(notes))
    variants = {"Turbo, which is the app's default model": TURBO, "Base": BASE, "SFT": SFT}
    playback = [
        "Play it at strength 1; its alpha is already folded into the weights. "
        f"On the {'model that it was trained on' if notes['model'] else 'base model'}: {_settings(own, target)}.",
        "It also loads on the other variants of the same size (XL or not). Use the settings of the one that plays it:",
        bullets(f"{name}: {_settings(variant, target)}." for name, variant in variants.items()),
        *([_planner_advice(notes)] if "step" in notes else []),
    ]
    return Advice("ACE-Step 1.5", notes, playback, in_brief, _PLAYERS)
