"""A family taken through its steps by hand, with nothing held out and nothing fitted."""

import torch

from woodshed_trainer.families import family_named
from woodshed_trainer.families.assignment import Assignment
from woodshed_trainer.runtime.hardware import CPU
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.storage.cache import Cache


def assigned(settings, items, hardware=CPU, *, weights=False):
    family = family_named(settings.family)
    return family, Assignment(
        family.locate(settings, Watch(), weights=weights, parts={}), settings, hardware, items, items
    )


def costs_of(settings, items, hardware=CPU):
    family, assignment = assigned(settings, items, hardware)
    return family.costs(assignment)


def loaded(settings, items, hardware=CPU, checkpointed=0, watch=None):
    """The trainee, as the loop has it before its first step."""
    watch = watch or Watch()
    family, assignment = assigned(settings, items, hardware, weights=True)
    family.costs(assignment).review(watch)
    family.fingerprint(assignment, watch)
    encoded = family.encode(assignment, Cache(settings.cache, watch))
    torch.manual_seed(0)
    return family.load(assignment, encoded, checkpointed, watch)
