"""Every setting says what changing it means, and the checks before a resume follow from that."""

import pytest

from woodshed_schemas.settings import FAMILIES, AceStepSettings
from woodshed_schemas.settings.changes import Change, change_of, settings_with


@pytest.mark.parametrize("family", FAMILIES)
def test_every_field_declares_a_change_and_families_agree_on_it(family):
    for name in FAMILIES[family].model_fields:
        assert len({change_of(kind, name) for kind in FAMILIES.values() if name in kind.model_fields}) == 1


def test_a_field_that_declares_nothing_is_an_error():
    class Careless(AceStepSettings):
        novelty: int = 0

    with pytest.raises(TypeError, match="novelty does not say"):
        change_of(Careless, "novelty")


@pytest.mark.parametrize("family", FAMILIES)
def test_only_the_machine_and_the_place_of_the_data_change_in_place(family):
    assert set(settings_with(FAMILIES[family], Change.IN_PLACE)) == {"memory", "device", "threads", "cache", "data"}
