"""From a music family's settings to the values that the shared parts take."""

from woodshed_schemas.settings.songs import FlowSettings

from ..adapters import Recipe
from ..diffusion.timesteps import LevelSampler


def adapter_recipe(settings: FlowSettings) -> Recipe:
    return Recipe(settings.adapter, settings.rank, settings.effective_alpha, settings.dropout, settings.lokr_factor)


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
