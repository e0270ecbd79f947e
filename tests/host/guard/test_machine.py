"""The state machine against a model of the process that it steers, with no process and no clock."""

from typing import get_args

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from woodshed.guard.machine import (
    FINALS,
    TABLE,
    Death,
    Machine,
    Mode,
    Order,
    Said,
    advance,
    judge,
    patience,
    public_state,
)
from woodshed_schemas.runs.folder import FINAL_STATES, State


class Supervision(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.machine, self.endings = Machine(), []
        self.alive, self.frozen, self.delivered, self.told_to_stop = True, False, False, False
        self.climbed, self.words = [], []

    def happen(self, happening):
        before = self.machine.mode
        self.machine, actions = advance(self.machine, happening)
        for action in actions:
            assert self.alive != (action == "launch"), "two trainers at once, or a signal to none"
            if action == "launch":
                assert not self.told_to_stop
                self.alive, self.frozen, self.climbed, self.words = True, False, [], []
            elif action in ("freeze", "thaw"):
                self.frozen = action == "freeze"
            else:
                assert action != "kill" or self.climbed, "a kill with no warning"
                self.climbed.append(action)
        if self.machine.mode in FINALS and self.machine.mode != before:
            self.endings.append(self.machine.mode)

    def deadline(self):
        return patience(self.machine, 30, 0, False)

    @rule(order=st.sampled_from(get_args(Order)))
    def command(self, order):
        self.told_to_stop |= order in ("stop", "leave", "force")
        self.happen(order)

    # An event may be on its way through the pipe as the freeze begins, so a frozen trainer can be heard too.
    @precondition(lambda self: self.alive)
    @rule(word=st.sampled_from(get_args(Said)))
    def speak(self, word):
        self.words.append(word)
        self.happen(word)

    @precondition(lambda self: self.alive)
    @rule(death=st.builds(Death, st.sampled_from(["clean", "crash", "killed"]), st.booleans(), st.booleans()))
    def die(self, death):
        self.alive, self.frozen, self.delivered = False, False, death.delivered
        self.happen(judge(self.machine, death))

    @rule(what=st.sampled_from(["overdue", "silent"]))
    def time_passes(self, what):
        self.happen(what)

    @invariant()
    def the_state_is_true(self):
        state = public_state(self.machine, sent_event=True)
        assert state in get_args(State)
        if state in FINAL_STATES:
            assert not self.alive
        else:
            assert (state == "paused") == (self.frozen or not self.alive)
        if state == "done":
            assert self.delivered and "said_done" in self.words and "said_error" not in self.words

    @invariant()
    def an_end_is_for_good(self):
        assert self.endings == ([self.machine.mode] if self.machine.mode in FINALS else [])

    @invariant()
    def a_stopped_job_stays_awake_and_has_a_deadline(self):
        if self.told_to_stop and not self.endings:
            assert not self.frozen and self.deadline() is not None

    def teardown(self):
        """From wherever it stands, one stop ends it, even if the trainer yields only to a kill."""
        self.command("leave")
        for _ in range(3):
            if self.deadline() is not None:
                self.happen("overdue")
        if self.alive:
            assert "kill" in self.climbed
            self.die(Death("killed"))
        assert len(self.endings) == 1


test_whatever_the_order_of_things_there_is_exactly_one_true_end = Supervision.TestCase
Supervision.TestCase.settings = settings(
    derandomize=True, database=None, deadline=None, max_examples=300, stateful_step_count=12
)


def test_the_table_has_a_row_for_every_mode_and_leads_to_each():
    modes = {mode for part in get_args(Mode) for mode in get_args(part)}
    assert FINALS == FINAL_STATES
    assert modes == {*TABLE, *FINALS} == {mode for row in TABLE.values() for mode, _ in row.values()}
