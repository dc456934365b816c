"""Whatever people, commits and runners do, and in whatever order, the safety rules hold."""

import contextlib
import itertools

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.server.harness import Project, module, state
from tillage.api.runs import UNFINISHED
from tillage.errors import RefusedError
from tillage.server.runs.transitions import TRANSITIONS

STACKS = st.sampled_from(["app", "db"])
ACTIONS = st.sampled_from([["create"], ["create"], ["update"], ["delete"], []])
OUTCOMES = st.sampled_from(["applied", "applied", "failed", "interrupted"])


class Pipeline(RuleBasedStateMachine):
    def __init__(self, site, folder, approve):
        super().__init__()
        self.site, self.client = site, site.client
        self.project = Project(site, folder, approve=approve)
        self.project.push({"app/main.tf": module(), "db/main.tf": module()})
        self.numbers = itertools.count(2)
        self.jobs, self.silent = [], []
        self.states = {"app": [], "db": []}  # every acknowledged write
        self.writes_at_plan = {}
        self.destructive, self.allowed, self.by_person, self.dispatched = set(), set(), set(), set()
        self.suspect = set()
        self.runs = {}
        self.look()

    def ids(self, *statuses):
        return [run.id for run in self.runs.values() if run.status in statuses]

    def write(self, stack, backend, lock=None):
        body = state(note=str(next(self.numbers)))
        if backend.write(body, lock).is_success:
            self.states[stack].append(body)

    @rule(stack=STACKS, by_commit=st.booleans())
    def trigger(self, stack, by_commit):
        if by_commit:
            self.project.push({f"{stack}/main.tf": module(next(self.numbers))})
        else:
            self.client.start_run(self.project.name, stack)

    @rule(stack=STACKS, unlock=st.booleans())
    def meddle(self, stack, unlock):
        if unlock:
            self.client.unlock_stack(self.project.name, stack)
        else:
            self.write(stack, self.project.state(stack))

    @precondition(lambda self: self.ids(*UNFINISHED))
    @rule(newest=st.booleans())
    def cancel(self, newest):
        self.client.cancel((max if newest else min)(self.ids(*UNFINISHED)))

    @rule(allow=st.booleans())
    def approve(self, allow):
        for run_id in self.ids("waiting", "applying") + self.ids("stale")[:1]:
            with contextlib.suppress(RefusedError):
                self.client.approve(run_id, allow_destroy=allow)
                assert self.runs[run_id].status == "waiting"
                self.by_person.add(run_id)
                if allow:
                    self.allowed.add(run_id)

    @rule(actions=ACTIONS, outcome=OUTCOMES)
    def work(self, actions, outcome):
        if self.jobs:
            self.finish(self.jobs.pop(0), actions, outcome)
        self.claim()

    @rule(stack=STACKS, actions=ACTIONS, outcome=OUTCOMES, allow=st.booleans())
    def hurry(self, stack, actions, outcome, allow):
        """Several steps at once, as single ones seldom get as far as an apply."""
        if not self.ids("queued", "waiting"):
            self.trigger(stack, by_commit=False)
        self.work(actions, outcome)
        self.work(actions, outcome)
        self.look()
        self.approve(allow)
        self.claim()

    @precondition(lambda self: self.jobs)
    @rule()
    def fall_silent(self):
        self.site.silence()
        self.suspect |= {job.stack for job in self.jobs if job.phase == "apply"}
        self.silent, self.jobs = self.silent + self.jobs, []

    @precondition(lambda self: self.silent)
    @rule(actions=ACTIONS)
    def come_back(self, actions):
        self.finish(self.silent.pop(), actions, "applied", late=True)

    def claim(self):
        job = self.site.runner.claim()
        if job is None:
            return
        assert not [
            each for each in self.jobs if each.stack == job.stack and each.send("POST", "pulse").is_success
        ]
        self.jobs.append(job)
        if job.phase == "plan":
            job.state.read()
            self.writes_at_plan[job.run_id] = len(self.states[job.stack])
            return
        assert job.run_id not in self.dispatched, "an apply is never repeated"
        self.dispatched.add(job.run_id)
        assert job.run_id not in self.destructive - self.allowed, "nothing is destroyed by accident"
        assert job.stack not in self.suspect or job.run_id in self.by_person
        assert self.writes_at_plan[job.run_id] == len(self.states[job.stack]), "the plan is of this state"
        job.state.lock(f"L{job.run_id}")

    def finish(self, job, actions, outcome, late=False):
        if job.phase == "plan":
            if "delete" in actions and not late:
                self.destructive.add(job.run_id)
            job.plan(*actions)
            return
        self.write(job.stack, job.state, f"L{job.run_id}")
        job.state.unlock(f"L{job.run_id}")
        job.end(outcome)
        if outcome == "interrupted":
            self.suspect.add(job.stack)
        elif outcome == "applied" and not late:
            self.suspect.discard(job.stack)

    @invariant()
    def look(self):
        before, self.runs = self.runs, {run.id: run for run in self.client.runs(self.project.name)}
        for run in before.values():
            assert run.status in UNFINISHED or self.runs[run.id].status == run.status, "an end is final"
        for stack in self.states:
            statuses = [run.status for run in self.runs.values() if run.stack == stack]
            assert statuses.count("applying") <= 1
            assert sum(map(statuses.count, ("queued", "planning", "waiting"))) <= 1

    def teardown(self):
        try:
            self.site.silence()
            while job := self.site.runner.claim():
                job.end("failed")
            self.look()
            assert self.ids("queued", "planning", "applying") == [], "no run is stuck"
            for stack, written in self.states.items():
                versions = range(1, self.project.stack(stack).state_version + 1)
                assert [
                    self.client.pull_state(self.project.name, stack, each) for each in versions
                ] == written
            statuses = {status for each in TRANSITIONS.values() for status in each}
            for run_id in self.runs:
                path = [event.kind for event in self.client.run(run_id).timeline if event.kind in statuses]
                assert all(after in TRANSITIONS[before] for before, after in itertools.pairwise(path))
        finally:
            self.project.clear()


@pytest.mark.parametrize("approve", ["manual", "auto"])
def test_the_safety_rules_hold_in_any_order_of_events(site, tmp_path, approve):
    machines = []

    def machine():
        machines.append(Pipeline(site, tmp_path, approve))
        return machines[-1]

    run_state_machine_as_test(machine, settings=settings(max_examples=6, stateful_step_count=25))
    assert any(each.dispatched for each in machines)
