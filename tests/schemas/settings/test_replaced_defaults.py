"""A default that changes leaves a stored run's recipe as it was."""

from tests.host.studio.support import write_song
from tests.support import no_hub
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.resolve import begun, resolve_settings


def test_stable_audio_takes_plain_lora_unless_the_run_began_with_dora(tmp_path):
    song = write_song(tmp_path / "songs" / "one.wav")
    typed = {"data": song.parent, "model": "stable-audio", "out": tmp_path / "run"}
    assert resolve_settings(typed, no_hub).adapter == "lora"
    RunFolder(typed["out"]).claim(resolve_settings(typed | {"adapter": "dora-rows"}, no_hub))
    again = resolve_settings(typed, no_hub)
    assert again.adapter == "dora-rows" and begun(again) == RunFolder(typed["out"])
