import shutil

import pytest

from tests.support import REFERENCE


@pytest.fixture(scope="session")
def miniature(tmp_path_factory):
    from woodshed_trainer.families.acestep.miniature import write_miniature

    return write_miniature(tmp_path_factory.mktemp("miniature"))


@pytest.fixture
def spare_model(tmp_path):
    """A copy of the reference's base variant and its siblings, to damage."""
    copy = shutil.copytree(
        REFERENCE / "acestep" / "checkpoints", tmp_path / "checkpoints", copy_function=shutil.copyfile
    )
    for folder in (copy, *copy.iterdir()):
        folder.chmod(0o755)
    return copy / "acestep-v15-base"
