"""What `move` says is what happens, whatever comes between the request and the client's look at it."""

import contextlib
import random
import secrets

import pytest

from support.simulator import Simulator
from support.waiting import until
from taskagents import AlreadyKilled, StopUnconfirmed, TaskAgentsError
from taskagents._store import ClientScripts


class Story:
    """A subagent that has begun on host a. Only a move takes it to host b."""

    def __init__(self, fleet, server, monkeypatch):
        self.client, self.simulator = fleet.client, Simulator(server, fleet.namespace)
        self.monkeypatch, self.claims = monkeypatch, []
        self.simulator.worker(host="a", git=True)
        self.id = fleet.bash("true", portable=True, host="a").subagent_id
        self.start()
        self.workers = [self.simulator.worker(host=name, git=True) for name in "ab"]

    def start(self):
        for worker in self.simulator.workers:
            self.claims += [(worker, id) for id in worker.start()]

    def exit(self):
        worker, id = self.claims[-1]
        worker.tell({id: {"run_facts": {"exit_code": 0}}})

    def end(self):
        """For a lost run, this is the proof of its death."""
        for worker, id in self.claims:
            worker.end([id], interrupted=self.client.get(id).state != "running")

    def save(self, **error):
        for worker in self.workers + [worker for worker, _ in self.claims if worker not in self.workers]:
            for id in self.simulator.send(worker.heartbeat()).get("saves", []):
                self.simulator.run("saved", run=id, final=True, portable=True, **error)

    def fail_to_save(self):
        self.save(error="too big")

    def send(self):
        self.client.send(self.id, "more")

    def steer(self):
        self.client.steer(self.id, "again", wait=False)

    def kill(self):
        self.client.kill(self.id, wait=False)

    def force(self):
        self.client.send(self.id, "more", force=True)

    def lose(self):
        """The lease of the live run's worker ends. Another worker on its host stays up."""
        worker, id = self.claims[-1]
        self.simulator.adopt(worker.info | {"lease": 1, "patience": 1}).beat()
        until(lambda: self.workers[1].beat() is not None and self.client.get(id).unconfirmed)

    def leave(self):
        """Host a goes down."""
        for worker in self.simulator.workers[:2]:
            self.simulator.run("settle", worker=worker.info["id"], cleared=[])

    def move_as_another_caller(self, host):
        request = {"request": secrets.token_hex(), "fingerprint": ""} | ({"host": host} if host else {})
        self.simulator.run("move", target=self.id, grace=0, **request)

    def call_off(self):
        self.move_as_another_caller("a")

    def play(self, steps):
        for step in steps.split():
            with contextlib.suppress(AlreadyKilled):
                getattr(self, step)()

    def move(self, meanwhile="", host="b", timeout=60, key=None, request=ClientScripts.move):
        async def request_and_play(*arguments, **options):
            view = await request(*arguments, **options)
            self.claimed_before = len(self.claims)
            self.play(meanwhile)
            return view

        self.monkeypatch.setattr(ClientScripts, "move", request_and_play)
        return self.client.move(self.id, host=host, timeout=timeout, key=key)

    def next_host(self):
        """That of the first run to start after the move."""
        self.play("end save send start")
        return self.claims[self.claimed_before][0].info["host"]


@pytest.fixture
def story(fleet, server, monkeypatch):
    return Story(fleet, server, monkeypatch)


@pytest.mark.parametrize(
    ("before", "meanwhile"),
    [
        ("steer end fail_to_save start exit", "end save"),
        ("steer end fail_to_save start kill", "end save"),
        ("", "end save start end fail_to_save"),
        ("lose", "end save"),
        ("lose force", "end save start"),
    ],
)
def test_a_move_succeeds_though_another_save_fails_or_its_run_was_lost(story, before, meanwhile):
    story.play(before)
    story.move(meanwhile)
    assert story.next_host() == "b"


@pytest.mark.parametrize(
    ("before", "meanwhile", "reason"),
    [
        ("steer end save start exit", "send end fail_to_save start", "too big"),
        ("end fail_to_save send", "fail_to_save start", "too big"),
        ("lose force", "start", "did not wait for the save of run"),
        ("", "call_off end save start", "called off"),
        ("", "call_off end fail_to_save start", "called off"),
        ("", "lose force start end", "did not wait for the save of run"),
    ],
)
def test_a_dropped_move_says_why_though_the_next_run_has_started(story, before, meanwhile, reason):
    story.play(before)
    with pytest.raises(TaskAgentsError, match=f"stays where it is: .*{reason}"):
        story.move(meanwhile)
    assert story.next_host() == "a"
    assert story.move(host="a").subagent_id == story.id


def test_the_move_of_a_lost_run_stays_in_force_and_nobody_waits_for_a_save_that_has_failed(story):
    story.play("steer end fail_to_save start lose")
    with pytest.raises(StopUnconfirmed, match="stays in force"):
        story.move(timeout=0.05)
    assert not story.simulator.run("last_save", target=story.id)["under_way"]
    assert story.next_host() == "b"


def test_a_move_whose_host_leaves_before_the_save_says_so_and_goes_on_when_it_is_back(story):
    with pytest.raises(TaskAgentsError, match=r"host a has not saved it.*it moves once that host is back"):
        story.move("end leave")
    story.workers[0] = story.simulator.worker(host="a", git=True)
    assert story.next_host() == "b"


@pytest.mark.parametrize("before", ["", "kill"])
def test_a_force_by_another_caller_is_no_proof_of_death_to_a_move_or_its_repeat(story, before):
    story.play(before)
    for meanwhile in ("lose leave force", ""):
        with pytest.raises(StopUnconfirmed):
            story.move(meanwhile, timeout=0.05, key="once")


def test_a_repeat_has_the_outcome_of_its_own_move_and_not_that_of_a_later_one(story):
    with pytest.raises(TaskAgentsError, match="too big"):
        story.move("end fail_to_save start", key="first")
    moved = story.move("end save start", key="second")
    with pytest.raises(TaskAgentsError, match="too big"):
        story.move(key="first")
    with pytest.raises(TaskAgentsError, match="too big"):
        story.move("end fail_to_save start", host="a")
    assert story.move(key="second").id == moved.id


def test_the_reasons_of_ten_dropped_moves_are_kept_and_an_older_move_is_never_called_a_success(story):
    for number in range(12):
        with pytest.raises(TaskAgentsError, match="too big"):
            story.move("end fail_to_save start", key=str(number))
    for number in range(12):
        with pytest.raises(TaskAgentsError, match="no longer known" if number < 2 else "too big"):
            story.move(key=str(number))
    story.move("end save start")
    assert story.next_host() == "b"


@pytest.mark.parametrize(
    ("first", "second", "is_replaced"),
    [
        ("b", "c", True),
        ("b", None, True),
        ("b", "b", False),
        (None, "c", False),
        (None, None, False),
    ],
)
def test_a_later_move_replaces_one_that_it_does_not_fulfil(story, first, second, is_replaced):
    story.workers.append(story.simulator.worker(host="c", git=True))
    story.move_again = lambda: story.move_as_another_caller(second)
    replaced = pytest.raises(TaskAgentsError, match="has been given another destination")
    with replaced if is_replaced else contextlib.nullcontext():
        story.move("move_again end save start", host=first)
    assert story.next_host() in (second or "bc")


def test_a_drain_does_not_wait_for_a_run_that_is_lost(story):
    story.lose()
    drained = story.client.drain(story.workers[0].name, move=True, timeout=None)
    assert drained.moved == ()
    assert "stays in force" in drained.stayed[story.id]


STEPS = ["start", "start", "exit", "end", "end", "save", "fail_to_save", "send", "steer", "kill"]


@pytest.mark.parametrize("seed", range(40))
def test_a_move_succeeds_exactly_when_the_next_run_starts_on_the_other_host(story, seed):
    chance = random.Random(seed)
    before, meanwhile = (" ".join(chance.choices(STEPS, k=6)) for _ in range(2))
    story.play(before)
    said = "a"
    with contextlib.suppress(TaskAgentsError):
        story.move(f"{meanwhile} end {chance.choice(['save', 'fail_to_save'])} start")
        said = "b"
    assert said == story.next_host(), (before, meanwhile)
