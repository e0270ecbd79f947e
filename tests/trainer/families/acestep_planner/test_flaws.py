import pytest
import torch

from woodshed_trainer.families.acestep_planner.flaws import early_ending, loop

MUSIC = torch.randint(64_000, (300,), generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("codes", "found"),
    [
        (MUSIC, None),
        (MUSIC[:20], None),
        (torch.cat([MUSIC[:100], MUSIC[:100], MUSIC[100:]]), None),
        (torch.cat([MUSIC[:100], MUSIC[100:110].repeat(3), MUSIC[110:]]), None),
        (torch.cat([MUSIC[:100], MUSIC[100:108].repeat(9)]), "loops every 1.6 s from 20 s on"),
        (torch.cat([MUSIC[:1].repeat(70), MUSIC]), "holds one sound from 0 s on"),
    ],
    ids=["music", "short", "a second chorus", "a riff", "a loop", "a drone"],
)
def test_a_loop_is_told_from_music_that_repeats(codes, found):
    assert loop(codes) == found


def test_an_ending_is_early_only_well_before_the_length_that_was_asked_for():
    def ending_from(code):
        return torch.where(torch.arange(300) >= code, 0.2, 1e-4)

    assert early_ending(ending_from(148), 300) == "would end after 30 s of the 60 s that were asked for"
    assert early_ending(ending_from(280), 300) is None
    assert early_ending(ending_from(280), 1000) == "would end after 56 s of the 200 s that were asked for"
