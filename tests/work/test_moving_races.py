"""A move or a hand-back that overlaps something else loses no work, doubles none, and strands no run."""

import pytest

from support.patched import worker_after
from support.repos import ended, host, notices
from support.simulator import Simulator
from support.waiting import printed, until
from taskagents import NotFound, StopUnconfirmed, TaskAgentsError
from taskagents._store import ClientScripts


def test_a_save_that_failed_once_does_not_fail_a_later_move(fleet, shop):
    host(fleet, "a", max_blob="100KiB")
    script = """test -e once && exec rm -f big
    touch once; head -c 200000 /dev/urandom > big; echo made; sleep 600"""
    run = printed(fleet.client, fleet.bash(script, repo=shop), "made")
    host(fleet, "b")
    with pytest.raises(TaskAgentsError, match="stays where it is"):
        fleet.client.move(run.id)
    ended(fleet.client, fleet.client.get(run.subagent_id))
    fleet.client.move(run.id)
    assert ended(fleet.client, fleet.client.send(run.id, "more")).host == "b"


def hand_back(worker, run):
    fault = {"why": "its disk is full", "reason": "disk"}
    worker.tell({run.id: {"ending": {"state": "lost", "interrupted": True, "host_fault": fault}}})


def test_a_failed_save_is_still_told_after_the_next_run_was_killed_unstarted_on_the_sick_host(fleet, server):
    client, simulator = fleet.client, Simulator(server, fleet.namespace)
    worker, run = simulator.worker(work=True, git=True), fleet.bash("true", portable=True)
    worker.start()
    second = client.steer(run.id, "again", wait=False)
    worker.confirm_stops()
    simulator.run("saved", run=run.id, final=True, portable=True, error="the disk is full")
    assert worker.claim(worker.offers()) == [second.id]
    client.kill(second.id, wait=False)
    hand_back(worker, second)
    assert client.get(second.id).state == "killed"
    assert client.changes(second.id).unsaved == "the disk is full; nothing has been saved"

    simulator.worker(work=True, git=True, host="another")
    assert client.send(second.id, "more").waiting_reason == "resting"


def begin_to_move(run, worker):
    """`Client.move` would wait for the stop."""
    request = {"request": "move", "fingerprint": ""}
    worker.simulator.run("move", target=run.id, host=worker.name, grace=0, **request)


KINDS = {"plain": {}, "with files": {"files": {"a.txt": b"a"}}, "portable": {"portable": True}}


@pytest.mark.parametrize("kind", KINDS)
def test_a_first_run_that_is_moved_as_its_sick_host_gives_up_goes_where_it_was_sent(fleet, server, kind):
    client, simulator = fleet.client, Simulator(server, fleet.namespace)
    sick, run = simulator.worker(git=True), fleet.bash("true", **KINDS[kind])
    assert sick.claim(sick.offers()) == [run.id]
    other, chosen = simulator.worker(git=True, slots=50), simulator.worker(git=True, slots=1)
    begin_to_move(run, chosen)
    hand_back(sick, run)
    assert client.get(run.id).state == "steered"
    assert (other.start(), chosen.start()) == ([], [client.get(run.id).replaced_by])


@pytest.mark.parametrize("kind", KINDS)
def test_a_later_run_that_is_moved_as_its_sick_host_gives_up_waits_for_the_earlier_work(fleet, server, kind):
    client, simulator = fleet.client, Simulator(server, fleet.namespace)
    sick, first = simulator.worker(git=True), fleet.bash("true", **KINDS[kind])
    sick.end(sick.start())
    run = client.send(first.id, "more")
    assert sick.claim(sick.offers()) == [run.id]
    other, chosen = simulator.worker(git=True, slots=50), simulator.worker(git=True, slots=1)
    begin_to_move(run, chosen)
    hand_back(sick, run)
    assert client.get(run.id).state == "steered"
    assert (other.start(), chosen.start()) == ([], [])

    [to_save] = simulator.send(sick.heartbeat())["saves"]
    simulator.run("saved", run=to_save, final=True, portable=True)
    assert (other.start(), chosen.start()) == ([], [client.get(run.id).replaced_by])


@pytest.mark.parametrize("kind", KINDS)
def test_a_subagent_whose_only_claim_was_undone_can_be_moved_off_its_given_host(fleet, server, kind):
    client, simulator = fleet.client, Simulator(server, fleet.namespace)
    sick, other = simulator.worker(git=True), simulator.worker(git=True)
    run = fleet.bash("true", host=sick.name, **KINDS[kind])
    assert sick.claim(sick.offers()) == [run.id]
    client.kill(run.id, wait=False)
    hand_back(sick, run)
    begin_to_move(run, other)
    later = client.send(run.id, "more")
    assert other.start() == [later.id]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("is_live", [True, False], ids=["live", "idle"])
def test_a_move_after_runs_went_out_of_order_saves_the_last_one_and_those_after_it(
    fleet, server, kind, is_live
):
    client, simulator = fleet.client, Simulator(server, fleet.namespace)
    home, first = simulator.worker(git=True), fleet.bash("true", retries=1, **KINDS[kind])
    home.start()
    second = client.send(first.id, "more")
    error = {"code": "api_error", "message": "busy", "retryable": True}
    home.tell({first.id: {"ending": {"state": "failed", "error": error}}})
    third = client.retry(first.id, force=True)
    home.beat()
    assert home.start() == [third.id]
    home.end([third.id])
    assert home.start() == [second.id]
    if not is_live:
        home.end([second.id])

    begin_to_move(second, other := simulator.worker(git=True))
    if is_live:
        assert not simulator.send(home.heartbeat())["saves"]
        home.confirm_stops()
    else:
        client.send(second.id, "and more")
    assert simulator.send(home.heartbeat())["saves"] == [second.id]
    simulator.run("saved", run=second.id, final=True, portable=True)
    other.end(moved := other.start())
    assert moved and simulator.send(other.heartbeat())["saves"] == moved


def test_an_undone_claim_does_not_bring_back_the_folder_of_a_host_that_is_gone(fleet, server):
    client, simulator = fleet.client, Simulator(server, fleet.namespace)
    gone, first = simulator.worker(git=True), fleet.bash("true", **KINDS["with files"])
    gone.end(gone.start())
    simulator.run("settle", worker=gone.info["id"], cleared=[])
    sick, run = simulator.worker(git=True), client.send(first.id, "more", force=True)
    assert sick.claim(sick.offers()) == [run.id]
    hand_back(sick, run)
    assert client.subagent(run.id).cwd is None


def test_a_follow_up_that_a_move_overtook_is_saved(fleet):
    host(fleet, "a")
    script = "echo run >> notes; echo noted; test $(wc -l < notes) -gt 1 || sleep 600"
    run = printed(fleet.client, fleet.bash(script, portable=True), "noted")
    follow_up = fleet.client.send(run.id, "later")
    host(fleet, "b")
    fleet.client.move(run.id)
    assert ended(fleet.client, follow_up).changes.added == 3
    assert fleet.client.changes(run.id).files[0].added == 3
    ended(fleet.client, fleet.client.send(run.id, "again"))
    assert fleet.client.changes(run.id).files[0].added == 4


def test_a_drain_that_moves_says_so_if_its_worker_leaves_meanwhile(fleet, monkeypatch):
    worker, drain = host(fleet, "a"), ClientScripts.drain

    async def drain_and_leave(*arguments, **options):
        await drain(*arguments, **options)
        worker.end()

    monkeypatch.setattr(ClientScripts, "drain", drain_and_leave)
    with pytest.raises(NotFound, match="has just left"):
        fleet.client.drain("a", move=True)


def test_a_run_that_has_exited_and_is_being_saved_is_not_run_again_by_a_move(fleet, tmp_path):
    client, times, go_on = fleet.client, tmp_path / "times", tmp_path / "go on"
    host(fleet, "a", argv=worker_after(fleet.folder, SAVES_WHEN_TOLD.format(str(go_on))))
    run = fleet.bash(f"echo did >> {times}; echo x > made", portable=True)
    until(lambda: client.get(run.id).exit_code == 0)
    host(fleet, "b")
    with pytest.raises(StopUnconfirmed):
        client.move(run.id, timeout=0.2)
    go_on.touch()
    assert ended(client, run).state == "succeeded"
    assert [each.id for each in client.subagent(run.id).runs] == [run.id]
    assert times.read_text() == "did\n"
    assert ended(client, client.send(run.id, "more")).host == "b"


SAVES_WHEN_TOLD = """
import os, time
from taskagents_worker._runs.saving import Saver

def when_told(self, *arguments, capture=Saver._capture_and_upload):
    while not os.path.exists({!r}):
        time.sleep(0.02)
    return capture(self, *arguments)

Saver._capture_and_upload = when_told
"""


@pytest.mark.parametrize("has_follow_up", [False, True], ids=["alone", "with a follow-up"])
def test_a_move_says_so_if_the_save_of_a_run_that_had_exited_fails(
    fleet, tmp_path, monkeypatch, has_follow_up
):
    client, go_on, move = fleet.client, tmp_path / "go on", ClientScripts.move
    host(fleet, "a", max_blob="100KiB", argv=worker_after(fleet.folder, SAVES_WHEN_TOLD.format(str(go_on))))
    run = fleet.bash("test -e big && exec sleep 600; head -c 200000 /dev/urandom > big", portable=True)
    until(lambda: client.get(run.id).exit_code == 0)
    follow_up = client.send(run.id, "more") if has_follow_up else None
    host(fleet, "b")

    async def move_and_let_the_save_fail(*arguments, **options):
        view = await move(*arguments, **options)
        go_on.touch()
        until(lambda: client.get(follow_up.id).pid if follow_up else client.get(run.id).done)
        return view

    monkeypatch.setattr(ClientScripts, "move", move_and_let_the_save_fail)
    with pytest.raises(TaskAgentsError, match="stays where it is"):
        client.move(run.id)


def let_its_lease_end(worker, witness, client, run):
    worker.simulator.adopt(worker.info | {"lease": 1, "patience": 1}).beat()
    until(lambda: witness.beat() is not None and client.get(run.id).unconfirmed)


@pytest.mark.parametrize("fate", ["stopped", "handed back", "lost"])
def test_a_move_stands_though_the_save_of_an_earlier_run_fails_meanwhile(fleet, server, fate):
    client, simulator = fleet.client, Simulator(server, fleet.namespace)
    home, first = simulator.worker("a", git=True), fleet.bash("true", portable=True)
    home.start()
    second = client.steer(first.id, "again", wait=False)
    home.confirm_stops()
    assert home.claim(home.offers()) == [second.id]
    begin_to_move(second, chosen := simulator.worker(git=True))
    simulator.run("saved", run=first.id, final=True, portable=True, error="the upload failed")
    if fate == "lost":
        simulator.worker(host="a", git=True)
        let_its_lease_end(home, chosen, client, second)
        assert not simulator.run("last_save", target=first.id)["under_way"]
        home.end([second.id], interrupted=True)
    elif fate == "handed back":
        hand_back(home, second)
    else:
        home.confirm_stops()
    [to_save] = simulator.send(home.heartbeat())["saves"]
    simulator.run("saved", run=to_save, final=True, portable=True)
    assert (home.start(), chosen.start()) == ([], [client.get(second.id).replaced_by])


@pytest.mark.parametrize("is_forced_first", [False, True], ids=["move, force", "force, move"])
def test_a_run_that_is_forced_past_a_lost_one_does_not_wait_for_its_save(fleet, server, is_forced_first):
    client, simulator = fleet.client, Simulator(server, fleet.namespace)
    frozen, lost = simulator.worker("a", git=True), fleet.bash("true", portable=True)
    assert frozen.start() == [lost.id]
    beside, other = simulator.worker(host="a", git=True), simulator.worker(git=True)
    let_its_lease_end(frozen, other, client, lost)
    if not is_forced_first:
        begin_to_move(lost, other)
    run = client.send(lost.id, "more", force=True)
    if is_forced_first:
        begin_to_move(lost, other)
    assert not other.start()
    assert run.id in beside.start()


HEARS_LATE_THAT_ITS_RUN_IS_LOST = """
import asyncio, errno, os
from taskagents_worker._runs.job import Job
from taskagents_worker._runs.reporting import Reporter
from taskagents_worker._runs.work import Work

def no_space(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

async def end(self, ending, end=Reporter.end):
    await end(self, ending)
    while not os.path.exists("{0}/answer"):
        await asyncio.sleep(0.02)
    return "lost"

async def run(self, run=Job.run):
    await run(self)
    os.mkdir("{0}/heard")

Work._make_ready, Reporter.end, Job.run = no_space, end, run
"""


def test_a_host_that_gave_a_run_back_saves_nothing_in_place_of_the_host_that_has_it(fleet, tmp_path):
    """The store says `lost` to a repeated hand-back, once another host has handed the run back too."""
    client = fleet.client
    host(fleet, "sick", argv=worker_after(fleet.folder, HEARS_LATE_THAT_ITS_RUN_IS_LOST.format(tmp_path)))
    script = f"echo started; until test -e {tmp_path}/heard; do sleep 0.02; done; echo x > made"
    run = fleet.bash(script, portable=True)
    until(lambda: any("handed it back" in each for each in notices(client, run)))
    client.drain("sick")
    host(fleet, "well")
    printed(client, run, "started")
    (tmp_path / "answer").touch()
    ended(client, run)
    assert [each.path for each in client.changes(run.id).files] == ["made"]
