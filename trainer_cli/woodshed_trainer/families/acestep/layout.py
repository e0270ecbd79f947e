"""From a model's name to its files and dimensions, in the official layout or in diffusers'."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.settings import AceStepSettings
from woodshed_schemas.settings.acestep_files import MAIN_REPO, SILENCE, TEXT_ENCODER, VAE, Folders, Sources, read_json
from woodshed_schemas.settings.model_file import Weights
from woodshed_schemas.settings.weight_files import STEMS

from ...runtime.watch import Watch
from ...storage import hub
from ..gathering import Gathering, gathered, whereabouts
from .parts import gather
from .playback import Playback, variant_playback

Config = dict[str, Any]

_ENCODER_SIZES = ("hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads")
_WEIGHTS = [f"{stem}{end}" for stem in STEMS for end in (".safetensors*", "-*.safetensors")]
_ALL = ["config.json", "tokenizer.json", SILENCE, *_WEIGHTS]


@dataclass(frozen=True)
class Layout:
    """A model's folders, and each part's configuration as its diffusers or transformers class takes it."""

    folders: Folders
    decoder: Config
    conditioner: Config
    vae: Config
    text_encoder: Config
    xl: bool
    turbo: bool
    playback: Playback
    sources: Sources
    assumed: str = ""  # the variant that a model's file was taken for
    listed_bytes: int = 0  # of the decoder's weight files as the hub lists them, until they are here

    @property
    def whereabouts(self) -> str:
        sources = self.sources
        folders = self.folders
        model = f"model (taken for acestep-v15-{self.assumed})" if self.assumed else "model"
        parts = {model: sources.decoder.path, "VAE": sources.vae.path, "text encoder": sources.text_encoder.path}
        if folders.decoder != sources.decoder.path:
            parts["config and silence"] = folders.decoder
        if folders.text_encoder != sources.text_encoder.path:
            parts["tokenizer"] = folders.tokenizer
        return whereabouts(parts)

    @property
    def channels(self) -> int:
        return self.decoder.get("audio_acoustic_hidden_dim", 64)

    @property
    def sample_rate(self) -> int:
        return self.vae["sampling_rate"]

    @property
    def frame_rate(self) -> float:
        return self.sample_rate / math.prod(self.vae["downsampling_ratios"])

    def frames(self, seconds: float) -> int:
        """How many whole frames fit, and at least one."""
        return max(1, math.floor(seconds * self.frame_rate + 1e-6))


def read_layout(folders: Folders, name: str = "") -> Layout:
    decoder, conditioner, vae, text_encoder = (read_json(folder / "config.json") for folder in folders[:4])
    if folders.official:
        xl = decoder.get("encoder_hidden_size") is not None
        if not decoder.get("use_sliding_window", True):
            decoder["sliding_window"] = conditioner["sliding_window"] = None
        conditioner |= {size: value for size in _ENCODER_SIZES if (value := decoder.get(f"encoder_{size}"))}
        if len(conditioner.get("layer_types") or ()) < conditioner.get("num_lyric_encoder_hidden_layers", 8):
            conditioner["layer_types"] = None
    else:
        xl = decoder.get("encoder_hidden_size") not in (None, decoder.get("hidden_size"))
    # Not `model_version`, which the official config class sets to turbo unless it is told otherwise.
    turbo = bool(decoder.get("is_turbo"))
    playback = variant_playback(name, turbo, decoder.get("model_version"))
    sources = Sources(*map(Weights, folders[:4]))
    return Layout(folders, decoder, conditioner, vae, text_encoder, xl, turbo, playback, sources)


def _repo(model: str) -> str:
    # The other variants have repositories of this name, so people expect turbo to have one.
    return MAIN_REPO if model == "ACE-Step/acestep-v15-turbo" else AceStepSettings.short_names.get(model) or model


def _hub_layout(repo: str, files: list[str]) -> tuple[list[str], Folders]:
    """The repository that holds each part, and the part's folder within it."""
    if "condition_encoder/config.json" in files:
        return [repo] * 5, Folders.of_diffusers(Path())
    variants = sorted(Path(name).parent for name in files if Path(name).name == SILENCE)
    if not variants:
        raise SettingsError(f"{repo} holds no ACE-Step 1.5 model; name one that does, such as acestep.", "model")
    shared = repo if {f"{VAE}/config.json", f"{TEXT_ENCODER}/config.json"} <= set(files) else MAIN_REPO
    return [repo, repo, shared, shared, shared], Folders.of_official(variants[0], Path())


def _wanted(repos: list[str], parts: Folders, names: list[str]) -> dict[str, list[str]]:
    """Patterns by repository. They leave out the planning language model, the covers' parts and all code."""
    wanted: dict[str, list[str]] = {}
    for repo, part in zip(repos, parts, strict=True):
        wanted.setdefault(repo, []).extend((part / name).as_posix() for name in names)
    return wanted


def _placed(repos: list[str], parts: Folders, roots: dict[str, Path]) -> Folders:
    return Folders(*(roots[repo] / part for repo, part in zip(repos, parts, strict=True)))


def _here(model: str) -> Folders | None:
    """A folder, or snapshots that hold the model in full and so need no connection."""
    if Path(model).is_absolute():
        return Folders.around(Path(model))
    repo = _repo(model)
    for root in hub.snapshots(repo):
        files = [path.relative_to(root).as_posix() for path in root.rglob("*")]
        for shared in hub.snapshots(MAIN_REPO) or [root]:
            with suppress(SettingsError):
                folders = _placed(*_hub_layout(repo, files), {MAIN_REPO: shared, repo: root})
                folders.check()
                return folders
    return None


def _outline_on_hub(model: str, watch: Watch) -> tuple[Layout, int]:
    files = hub.repo_files(_repo(model), watch)
    repos, parts = _hub_layout(_repo(model), list(files))
    folders = _placed(repos, parts, hub.download_all(_wanted(repos, parts, ["config.json"]), watch))
    lacking = [hub.still_to_download(repo, patterns, watch) for repo, patterns in _wanted(repos, parts, _ALL).items()]
    layout = replace(read_layout(folders, model), listed_bytes=hub.weight_bytes(files, parts.decoder))
    return layout, sum(sum(sizes.values()) for sizes in lacking)


def _download(model: str, watch: Watch) -> Folders:
    repos, parts = _hub_layout(_repo(model), list(hub.repo_files(_repo(model), watch)))
    return _placed(repos, parts, hub.download_all(_wanted(repos, parts, _ALL), watch))


def _is_in_part(model: str) -> bool:
    """Whether it is one file, or a variant's folder without its siblings."""
    path = Path(model)
    return path.is_absolute() and (not path.is_dir() or bool(Folders.around(path).absent))


def _gather(gathering: Gathering) -> Layout:
    folders, sources, variant = gather(gathering)
    return replace(read_layout(folders, variant or gathering.model.name), sources=sources, assumed=variant)


def outline(model: str, watch: Watch) -> tuple[Layout, int]:
    """The model's dimensions, from its configurations alone, and the bytes still to download."""
    if _is_in_part(model):
        return gathered(Path(model), watch, _gather, whole=False)
    if folders := _here(model):
        return read_layout(folders, model), 0
    return _outline_on_hub(model, watch)


def fetch(model: str, watch: Watch) -> Layout:
    """The whole model, from a short name, a hub id or an absolute path."""
    if _is_in_part(model):
        return gathered(Path(model), watch, _gather, whole=True)[0]
    folders = _here(model) or _download(model, watch)
    folders.check()
    return read_layout(folders, model)
