import threading

import pytest

from woodshed.tools.slow_calls import SlowCalls


def answer_of(calls, name, arguments):
    while (result := calls.call(name, arguments)).get("still_working"):
        pass
    return result


@pytest.mark.parametrize("tool", ["inspect_data", "plan_training", "set_labels", "make_sample", "export_adapter"])
def test_a_slow_question_is_answered_when_asked_again_without_starting_over(tool):
    may_finish, asked = threading.Event(), []

    def call(name, arguments):
        asked.append(arguments)
        may_finish.wait()
        return {"times": len(asked)}

    calls = SlowCalls(call, patience=0.01)
    assert f"call {tool} again" in calls.call(tool, {"data": "songs", "offset": 0})["message"]
    may_finish.set()
    assert answer_of(calls, tool, {"offset": 0, "data": "songs"}) == {"times": 1}
    assert answer_of(calls, tool, {"offset": 0, "data": "songs"}) == {"times": 2}, "an answer is given only once"


def test_an_unforeseen_failure_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        answer_of(SlowCalls(lambda name, arguments: 1 / 0), "plan_training", {})


def test_a_wait_ends_before_the_client_gives_up():
    calls = SlowCalls(lambda name, arguments: arguments, patience=45)
    assert [calls.call("job_status", {"wait_seconds": wait})["wait_seconds"] for wait in (5, 600)] == [5, 45]
