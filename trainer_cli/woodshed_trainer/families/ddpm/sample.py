"""`woodshed sample`."""

from pathlib import Path

import torch
from diffusers import UNet2DModel
from PIL import Image
from PIL.ExifTags import Base
from PIL.PngImagePlugin import PngInfo

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.files import new_output
from woodshed_schemas.protocol.canvas import Canvas, saved_canvas
from woodshed_schemas.protocol.requests import SampleRequest, Written
from woodshed_schemas.settings.ddpm import NO_INT8, DdpmSettings, unet_folder
from woodshed_schemas.userfiles.formats import SUFFIXES

from ..faults import warn_of_sample
from ..rig import Progress, Rig
from ..sample_files import read_noise, tags_of, write_latents
from ..shelf import stamps
from .load import read_schedule, read_weights, starting_unet, unet_config
from .locating import locate
from .model import as_network
from .sampling import SAMPLING_STEPS, ddim, grid

_FOR_SONGS = ("prompt", "lyrics", "bpm", "keyscale", "timesignature", "language", "seconds", "guidance", "shift", "dcw")


def sample(request: SampleRequest, rig: Rig) -> Written:
    watch = rig.watch
    hardware = rig.hardware
    suffix = request.out.suffix.lower()
    kinds = (*SUFFIXES["pictures"], ".safetensors")
    if suffix not in kinds:
        raise SettingsError(f"A DDPM makes pictures; end {request.out.name} in one of {', '.join(kinds)}.", "out")
    if request.precision == "int8":
        raise SettingsError(NO_INT8, "precision")
    unused = [name for name in _FOR_SONGS if getattr(request, name)]
    if unused:
        watch.warn(f"A DDPM is unconditional, so it takes no notice of {', '.join(unused)}.")
    folder, unet = _unet(request, rig)
    noise = _noise(request, saved_canvas(unet_folder(folder)) or Canvas(64, 64), len(unet.down_blocks))
    progress: Progress | None = None

    def advance(done: int, total: int) -> None:
        nonlocal progress
        progress = progress or Progress(rig, total)
        if done < total:
            progress.before_pass()
        else:
            progress.after_passes()

    pictures = ddim(unet, read_schedule(folder), hardware, noise, request.steps or SAMPLING_STEPS, advance)
    warn_of_sample(request, watch, pictures)
    if suffix == ".safetensors":
        write_latents(request.out, pictures)
    else:
        _write_picture(request, grid(pictures))
    assert progress
    progress.finished()
    return Written(path=str(request.out))


def _write_picture(request: SampleRequest, picture: Image.Image) -> None:
    """Each format takes the kind of tag that it has, and passes over the other."""
    comment = tags_of(request)["comment"]
    text = PngInfo()
    text.add_text("Comment", comment)
    exif = Image.Exif()
    exif[Base.ImageDescription] = comment.encode()
    with new_output(request.out) as scratch:
        picture.save(scratch, quality=95, pnginfo=text, exif=exif)


def _unet(request: SampleRequest, rig: Rig) -> tuple[Path, UNet2DModel]:
    """A run trains every weight, so its result stands in for the model; `strength` mixes the two."""
    watch = rig.watch
    pretrained = request.model not in DdpmSettings.short_names
    folder = request.adapter
    if folder is None:
        if not pretrained:
            raise SettingsError("The model ddpm is untrained; give a run folder as the model instead.", "model")
        located = locate(request.model, watch)
        watch.note(located.sources)
        folder = located.layout
    elif not DdpmSettings.holds_model(folder):
        raise SettingsError(f"{folder} holds no DDPM pipeline; give a finished run, or its best/ folder.", "adapter")
    base = None
    if request.adapter and request.strength != 1:
        if not pretrained:
            raise SettingsError("strength needs the pretrained model that the run began from; name it.", "model")
        base = locate(request.model, watch).layout

    def load() -> UNet2DModel:
        config = unet_config(folder)
        unet = UNet2DModel.from_config(config)
        unet.load_state_dict(read_weights(unet_folder(folder)))
        if base:
            start = starting_unet(config, base, request.seed).state_dict()
            for name, weight in unet.state_dict().items():
                weight.lerp_(start[name], 1 - request.strength)
        as_network(unet.to(rig.hardware.device).eval())
        return unet

    def size() -> int:  # twice its files, which may be in half precision
        return 2 * sum(file.stat().st_size for file in unet_folder(folder).iterdir())

    mixed = (stamps(unet_folder(base)), request.strength, request.seed) if base else None
    return folder, rig.part("model", (stamps(unet_folder(folder)), mixed), size, load)


def _noise(request: SampleRequest, canvas: Canvas, levels: int) -> torch.Tensor:
    if request.noise is None:
        return torch.randn(1, 3, canvas.height, canvas.width, generator=torch.Generator().manual_seed(request.seed))
    noise = read_noise(request.noise)
    noise = noise[None] if noise.ndim == 3 else noise
    unit = 2 ** (levels - 1)
    if noise.ndim != 4 or noise.shape[1] != 3 or noise.shape[2] % unit or noise.shape[3] % unit:
        raise SettingsError(
            f"The noise is {list(noise.shape)}; give [n, 3, height, width], with sides that {unit} divides.", "noise"
        )
    return noise
