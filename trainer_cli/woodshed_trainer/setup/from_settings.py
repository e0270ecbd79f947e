"""From a run's settings to the values that the schedule and the optimizer take."""

from woodshed_schemas.settings import Settings

from ..optim.optimizers import OptimizerRecipe
from ..optim.schedules import Schedule


def schedule_of(settings: Settings) -> Schedule:
    return Schedule(
        kind=settings.schedule,
        lr=settings.lr,
        final_lr=settings.final_lr,
        given_warmup=settings.warmup_steps,
        inverse_gamma=settings.inverse_gamma,
        inverse_power=settings.inverse_power,
        inverse_warmup=settings.inverse_warmup,
    )


def optimizer_recipe(settings: Settings) -> OptimizerRecipe:
    return OptimizerRecipe(
        name=settings.optimizer,
        lr=settings.lr,
        betas=settings.betas,
        weight_decay=settings.weight_decay,
        arguments=settings.optimizer_args,
    )
