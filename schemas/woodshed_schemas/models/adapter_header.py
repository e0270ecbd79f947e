"""What an adapter's header and config say of it, so that no tensor library is needed to tell or to refuse."""

import json
import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import SettingsError
from .adapter_keys import PLANNER_PREFIX, split_key, unwrapped
from .adapters import PEFT_CONFIG, PEFT_FILE, PEFT_PICKLE, adapter_file
from .model_file import Shapes, read_header
from .stable_audio import JOINT, read_adapter_header

NOTES = "woodshed"  # the entry of a file's metadata that says how to play it
ADAPTS = "adapts"  # the entry in those notes that holds one of the next two
TRANSFORMER = "transformer"
PLANNER = "planner"

_PICKLES = (".bin", ".ckpt", ".pt")
_ALPHAS = ("lora_alpha", "ss_network_alpha", "network_alpha", "alpha")
_STABLE_AUDIO_IN_COMFYUI = re.compile(r"diffusion_model\.(transformer\.|to_\w+_embed|(pre|post)process_conv)")
# Kinds that are not played, by a word of their keys.
_OTHER_KINDS = {
    "hada_": "LoHa",
    "boft_": "BOFT",
    "oft_": "OFT",
    "ia3_": "IA3",
    "on_input": "IA3",
    "vera_": "VeRA",
    "lora_E": "AdaLoRA",
    "lora_mid": "Tucker LoCon",
    "lokr_t2": "Tucker LoKr",
    "a1.": "GLoRA",
}
# PEFT's ways to start that change the frozen weights too, so that the file holds only a part of the change.
_CHANGED_BASE = {
    "pissa": "PiSSA",
    "olora": "OLoRA",
    "corda": "CorDA",
    "astra": "Astra",
    "loftq": "LoftQ",
    "lora_ga": "LoRA-GA",
}
# PEFT's settings under which a LoRA's tensors mean something else.
_VARIANTS = ("alora_invocation_tokens", "use_qalora", "layer_replication", "use_bdlora", "arrow_config", "kasa_config")
_PLAYED = "use a LoRA, DoRA or LoKr"


@dataclass(frozen=True)
class Described:
    file: Path
    shapes: Shapes  # empty for a pickle, which only torch reads
    metadata: Mapping[str, str]
    notes: Mapping[str, Any]  # empty unless Woodshed wrote the file
    config: Mapping[str, Any]  # PEFT's settings, wherever they were kept

    @property
    def is_pickle(self) -> bool:
        return self.file.suffix in _PICKLES

    @property
    def is_official_stable_audio(self) -> bool:
        return self.file.suffix == ".ckpt" or any(JOINT in key for key in self.shapes)

    @property
    def family(self) -> str:
        if self.is_official_stable_audio or any(map(_STABLE_AUDIO_IN_COMFYUI.match, self.shapes)):
            return "stable_audio"
        return "acestep_planner" if owner(self.shapes, self.notes, self.config) == PLANNER else "acestep"

    @property
    def base(self) -> str | None:
        """The model that it says it was trained on."""
        said = self.notes.get("model") or self.config.get("base_model_name_or_path")
        return said if isinstance(said, str) and said else None

    @property
    def layers(self) -> dict[str, Shapes]:
        """The shapes of each layer's parts, by the layer's name in the file."""
        layers: dict[str, Shapes] = {}
        for key, shape in self.shapes.items():
            found = split_key(key)
            if found:
                layers.setdefault(found[0], {})[found[1]] = shape
        return layers

    @property
    def kind(self) -> str:
        """Of the tensors as they are stored, so an ACE-Step run's lora-xs is a lora."""
        if self.shapes and self.is_official_stable_audio:
            return read_adapter_header(self.file, "adapter").kind
        parts = {part for own in self.layers.values() for part in own}
        scales = [own["dora_scale"] for own in self.layers.values() if "dora_scale" in own]
        by_column = "magnitude_c" in parts or any(len(shape) > 1 and shape[0] == 1 for shape in scales)
        if any(part.startswith("lokr") for part in parts) or self.config.get("peft_type") == "LOKR":
            return "lokr"
        if by_column:
            return "bora" if "magnitude_r" in parts else "dora-cols"
        return "dora" if scales or "magnitude_r" in parts or self.config.get("use_dora") else "lora"

    @property
    def rank(self) -> int | None:
        """The highest of its layers'. None if nothing says."""
        if self.shapes and self.is_official_stable_audio:
            return read_adapter_header(self.file, "adapter").rank
        thin = [own[part] for own in self.layers.values() for part in ("lora_A", "lokr_w2_b") if own.get(part)]
        if thin:
            return max(shape[0] for shape in thin)
        stated = self.config.get("r", self.notes.get("rank"))
        return stated if isinstance(stated, int) else None

    @property
    def doubt(self) -> str:
        """The warning that is due if nothing records how strongly it was trained."""
        if self.notes or stated_alpha(self.config) is not None or self.is_official_stable_audio:
            return ""
        if self.shapes and not any("lora_A" in own and "alpha" not in own for own in self.layers.values()):
            return ""
        return (
            f"The adapter {self.file} records no alpha, so alpha is taken to equal its rank. If it was trained with "
            f"another, put it in a folder of its own with its {PEFT_CONFIG}, or play it at a strength of alpha / rank."
        )


def stated_alpha(config: Mapping[str, Any]) -> Any:
    return config.get("lora_alpha", config.get("alpha"))


def owner(keys: Collection[str], notes: Mapping[str, Any], config: Mapping[str, Any]) -> str:
    """Which of ACE-Step's two models an adapter is for. With no sign of a planner, it is the transformer.

    Its tensors may not tell: the 1.7B planner has the 2B transformer's layer names and shapes, so either would play
    the other's adapter without complaint.
    """
    if notes.get(ADAPTS) in (TRANSFORMER, PLANNER):
        return notes[ADAPTS]
    prefixed = any(re.match(rf"{PLANNER_PREFIX}layers\.", unwrapped(key)) for key in keys)
    named = re.search("5Hz-lm|Qwen3", f"{config.get('base_model_name_or_path')} {config.get('auto_mapping')}")
    return PLANNER if prefixed or named or config.get("task_type") == "CAUSAL_LM" else TRANSFORMER


def adapter_refusal(file: Path, argument: str, problem: str, remedy: str) -> SettingsError:
    return SettingsError(f"The adapter {file} {problem}; " + remedy + ".", argument)


def damaged_adapter(file: Path, argument: str) -> SettingsError:
    return adapter_refusal(file, argument, "or its config is damaged, or is not safetensors", "copy or export it again")


def describe(path: Path, argument: str = "adapter") -> Described:
    """Of an adapter's folder or file. What can't be played exactly is refused, as far as this much can tell."""
    described = read_description(path, argument)
    if not described.is_official_stable_audio:
        check_keys(described.file, described.shapes, argument)
        _check_config(described.file, described.config, argument)
    return described


def read_description(path: Path, argument: str = "adapter") -> Described:
    file = adapter_file(path, argument)
    try:
        header = {} if file.suffix in _PICKLES else {**read_header(file)}
        metadata = {**(header.pop("__metadata__", None) or {})}
        notes = {**json.loads(metadata.get(NOTES, "{}"))}
        shapes = {key: [int(side) for side in tensor["shape"]] for key, tensor in header.items()}
        return Described(file, shapes, metadata, notes, _peft_settings(file, metadata, is_ours=bool(notes)))
    except (OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise damaged_adapter(file, argument) from None


def _peft_settings(file: Path, metadata: Mapping[str, str], *, is_ours: bool) -> dict[str, Any]:
    """Those that diffusers keeps in the file, else those beside it, else an alpha in its header."""
    stored = metadata.get("lora_adapter_metadata")
    if stored:
        return {key.removeprefix("transformer."): value for key, value in json.loads(stored).items()}
    beside = file.with_name(PEFT_CONFIG)
    # Woodshed folds alpha into its other files, so a config that lies beside one of those is another adapter's.
    if beside.is_file() and (file.name in (PEFT_FILE, PEFT_PICKLE) or (not is_ours and _is_alone(file))):
        return {**json.loads(beside.read_bytes())}
    for name in _ALPHAS:
        if metadata.get(name, "None") != "None":
            alpha = float(metadata[name])
            if not math.isfinite(alpha):
                raise ValueError("alpha is not finite")
            return {"lora_alpha": alpha, "use_rslora": metadata.get("use_rslora", "").lower() == "true"}
    return {}


def _is_alone(file: Path) -> bool:
    """Hidden files, such as the ._ ones that a Mac leaves on other disks, are no adapters."""
    others = [*file.parent.glob("[!.]*.safetensors"), *file.parent.glob(PEFT_PICKLE)]
    return all(other.name == file.name for other in others)


def check_keys(file: Path, keys: Collection[str], argument: str) -> None:
    strangers = [key for key in keys if not split_key(key)]
    for word, kind in _OTHER_KINDS.items():
        if any(f".{word}" in key for key in strangers):
            raise adapter_refusal(file, argument, f"is of the kind {kind}, which Woodshed can't play", _PLAYED)
    if 2 * len(strangers) > len(keys):
        problem = f"{file} is not an ACE-Step adapter and not a Stable Audio 3 adapter"
        raise SettingsError(f"{problem}, since {strangers[0][:200]} is no part of a LoRA; choose another.", argument)
    if strangers:
        problem = f"holds {strangers[0][:200]}, which is no part of a LoRA, DoRA or LoKr"
        raise adapter_refusal(file, argument, problem, "use an adapter that holds nothing else")


def _check_config(file: Path, config: Mapping[str, Any], argument: str) -> None:
    kind = str(config.get("peft_type") or "LORA")
    if kind.upper() not in ("LORA", "LOKR", "WOODSHED"):
        raise adapter_refusal(file, argument, f"is of the kind {kind[:40]}, which Woodshed can't play", _PLAYED)
    start = str(config.get("init_lora_weights")).lower()
    for word, method in _CHANGED_BASE.items():
        if start.startswith(word):
            problem = f"was trained with {method}, which changes the base model too, and it lacks that change"
            remedy = "save it as a plain LoRA, with PEFT's `path_initial_model_for_weight_conversion`"
            raise adapter_refusal(file, argument, problem, _PLAYED if word == "loftq" else remedy)
    for name in _VARIANTS:
        if config.get(name):
            raise adapter_refusal(file, argument, f"was trained with PEFT's {name}, which Woodshed can't play", _PLAYED)


def check_summable(described: Described, argument: str, purpose: str) -> None:
    """Only a change of low rank can be written as a LoRA, whether alone or in a sum. `purpose` follows "can't be"."""
    noted = described.notes.get("kind")
    if any("diff" in own for own in described.layers.values()):
        problem = f"holds whole weight changes (diff), so it can't be {purpose} at a sensible size"
        raise adapter_refusal(described.file, argument, problem, "use a LoRA")
    is_whole_change = described.kind == "lora" and noted not in (None, "lora", "lora-xs", "lokr")
    check_kind_summable(str(noted) if is_whole_change else described.kind, described.file, argument, purpose)


def check_kind_summable(kind: str, path: Path, argument: str, purpose: str) -> None:
    if kind == "lokr":
        problem = f"is a LoKr (lokr), which as a LoRA is many times its size, so it can't be {purpose}"
        raise adapter_refusal(path, argument, problem, "use a LoRA, such as its export for diffusers")
    if kind not in ("lora", "lora-xs"):
        title = "BoRA" if "bora" in kind else "DoRA"
        problem = f"is a {title} ({kind[:40]}), whose trained lengths rescale whole weights, so it can't be {purpose}"
        raise adapter_refusal(path, argument, problem, "use a LoRA")
