import pytest
import torch

from tests.trainer.report.accounts import account, item
from woodshed_trainer.families.acestep_planner.estimates import PlannerCosts
from woodshed_trainer.families.trainee import Rendering
from woodshed_trainer.report.copies import find_copies
from woodshed_trainer.report.verdict import judge
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.state.history import PreviewFile

CODES = torch.randint(64_000, (3, 400), generator=torch.Generator().manual_seed(0))
CODES[:, :60] = 7  # every song and plan begins in silence
SONGS = {"a.flac": CODES[0], "b.flac": CODES[1], "short.flac": CODES[0, :5]}


def copies_in(plan):
    items = [item(name) for name in SONGS]
    found = find_copies(Rendering("plan", codes=plan), 10, items, lambda song: SONGS[song.name], 5, Watch())
    return [(copy.item, copy.seconds) for copy in found]


def test_a_run_of_a_songs_codes_is_found_though_some_differ_and_shared_silence_is_not():
    plan = CODES[2].clone()
    assert copies_in(plan) == []
    plan[100:125] = CODES[1, 200:225]
    plan[102:120:4] = 0
    assert copies_in(plan) == [("b.flac", 40)]


@pytest.mark.parametrize(
    ("flaws", "finding", "advises"),
    [
        ({}, "No plans were sampled", False),
        ({0: [], 20: [], 30: []}, "sampled at step 20 neither loop nor end early.", False),
        ({0: [], 20: [], 30: ["loops"]}, "neither loop nor end early. At step 30, one loops.", False),
        ({0: [], 20: ["loops", "would end"], 30: []}, "A plan sampled at step 20 loops, and one would end.", True),
        ({0: ["loops"], 20: ["loops"]}, "base model also loops", False),
    ],
)
def test_the_verdict_speaks_of_the_plans_of_the_step_to_keep(flaws, finding, advises):
    run = account([0.05, 0.1, 0.09], method=PlannerCosts.method)
    run.history.previews = [PreviewFile(step=s, name="plan", prompt="", path="", flaws=f) for s, f in flaws.items()]
    verdict = judge(run)
    assert finding in verdict.finding
    assert ("try an earlier step" in verdict.advice) == advises
