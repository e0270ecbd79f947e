"""Listen can start from one of the run's songs, or from an earlier take."""

from tests.host.studio.test_runs import stored_run
from woodshed.studio.web import as_field
from woodshed_schemas.protocol.requests import ComparedClip, Comparison


def test_a_song_and_then_its_take_are_reworked_and_nothing_from_elsewhere(visitor, root, album, monkeypatch):
    run = stored_run(root, album, [])
    run.kept(10).mkdir(parents=True)
    asked = []

    def ask(task, command, values, answer):
        asked.append({name: values.get(name) for name in ("audio", "repaint", "extend", "seconds")})
        values["out"].mkdir(parents=True)
        take = values["out"] / "1-base.wav"
        take.touch()
        clip = ComparedClip(prompt="", seed=1, step=0, strength=0, title="Base", path=str(take))
        return Comparison(path=str(values["out"]), page="", clips=[clip])

    def make(audio, task):
        form = {"audio": as_field(audio), "task": task, "repaint": "0.1, 0.3", "extend": "5", "seconds": "9"}
        answer = visitor.send_form("/listen/compare", run="night", steps_kept="10", **form)
        visitor.settle()
        return answer

    monkeypatch.setattr(visitor.studio, "ask", ask)
    song, take = str(album / "tide.wav"), str(run.path / "comparisons" / "1" / "1-base.wav")
    for audio, task in ((song, "repaint"), (take, "extend")):
        assert f'<option value="{as_field(audio)}"' in visitor.page("/listen")
        make(audio, task)
    assert "outside the allowed folders" in str(make(__file__, "cover"))
    assert asked == [
        {"audio": song, "repaint": "0.1, 0.3", "extend": None, "seconds": None},
        {"audio": take, "repaint": None, "extend": "5", "seconds": None},
    ]
