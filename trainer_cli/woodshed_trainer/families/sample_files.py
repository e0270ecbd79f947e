"""The tensor files of `woodshed sample`: the noise that it may start from, and its undecoded result."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from woodshed_schemas.errors import SettingsError, WoodshedError
from woodshed_schemas.files import new_file


def read_noise(path: Path) -> Tensor:
    """Its shape is the family's to check."""
    try:
        noise = load_file(path)["noise"].float()
    except (OSError, SafetensorError, KeyError):
        raise SettingsError(
            f"{path} is not a safetensors file with a tensor `noise`; give one that is.", "noise"
        ) from None
    if not (noise.numel() and noise.isfinite().all()):
        raise SettingsError(f"The noise in {path} is empty or not finite; give finite values.", "noise")
    return noise


def write_latents(path: Path, latents: Tensor, codes: Tensor | None = None) -> None:
    """`codes` are those of the plan that was rendered, if there was one."""
    plan = {} if codes is None else {"codes": codes[None].contiguous()}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with new_file(path) as scratch:
            save_file({"latents": latents.contiguous(), **plan}, scratch)
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise WoodshedError(f"{path} can't be written ({cause}); check the folder and its free space.") from None
