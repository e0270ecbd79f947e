"""Results and events name files where the run lies now, whatever has come to lie where it was."""

import json
import shutil

import pytest

import woodshed
from tests.host.scripted import LONG, first

FILES = """
for name in ('best', 'adapter', 'previews'):
    (RUN / name).mkdir()
    (RUN / name / 'file').write_text('x')
(RUN / 'report.html').write_text('x')
emit('preview', path=str(RUN / 'previews' / 'file'))
paths = {'adapter': RUN / 'adapter', 'best': RUN / 'best', 'report': RUN / 'report.html', 'checkpoint': save(1)}
emit('done', **{name: str(path) for name, path in paths.items()})
"""


@pytest.mark.parametrize("folder_recorded", [True, False])
def test_a_copied_run_names_its_own_files_and_not_the_originals(start, folder_recorded):
    original = start(FILES).wait(LONG).run
    copy = shutil.copytree(original, original.with_name("copy"))
    if not folder_recorded:  # as the script alone left it in format 1
        (copy / "status.json").write_text(json.dumps({"state": "done"}))
    job = woodshed.attach(copy)
    result = job.wait(LONG)
    expected = [copy / name for name in ("adapter", "best", "report.html", "checkpoint-1")]
    assert [result.adapter, result.best, result.report, result.checkpoint] == expected
    assert first(job, "preview").path == str(copy / "previews" / "file")
    assert first(job, "done").adapter == str(copy / "adapter")


def test_a_renamed_run_borrows_nothing_from_a_new_run_of_its_old_name(play):
    keywords = play(FILES)
    old = woodshed.train(**keywords).run.rename(keywords["out"].with_name("old"))
    for name in ("best", "checkpoint-1"):
        shutil.rmtree(old / name)
    woodshed.train(**keywords)
    result = woodshed.attach(old).wait(LONG)
    assert (result.adapter, result.best, result.checkpoint) == (old / "adapter", None, None)
