"""From a music family's settings to the values that the shared parts take."""

from pathlib import Path

from woodshed_schemas.settings.songs import FlowSettings, SongSettings

from ..adapters import Recipe
from ..diffusion.timesteps import LevelSampler


def adapter_recipe(settings: FlowSettings) -> Recipe:
    return Recipe(settings.adapter, settings.rank, settings.effective_alpha, settings.dropout, settings.lokr_factor)


def starting_adapter(settings: SongSettings) -> Path | None:
    """A checkpoint replaces its weights, so a run that has one carries on even if the file has gone."""
    saved = settings.resume_from or (settings.out and any(settings.out.glob("checkpoint-*")))
    return None if saved else settings.init_adapter


def level_sampler(settings: FlowSettings) -> LevelSampler:
    return LevelSampler(
        name=settings.timestep_sampler,
        seed=settings.seed,
        one_shot_share=settings.p_one_shot,
        mean_logsnr=settings.mean_logsnr,
        std_logsnr=settings.std_logsnr,
        min_logsnr=settings.min_logsnr,
        max_logsnr=settings.max_logsnr,
    )
