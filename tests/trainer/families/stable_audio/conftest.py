import pytest


@pytest.fixture(scope="session")
def chords(tmp_path_factory):
    from tests.trainer.families.stable_audio.cases import write_songs

    return write_songs(tmp_path_factory.mktemp("chords"))
