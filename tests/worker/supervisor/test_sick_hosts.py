"""A host's fault is not the run's."""

import os

import pytest

from support import repos, sickness, stand_ins
from support.repos import ended, notices
from support.sickness import CLAUDE, record_of, well_host
from support.waiting import in_state, until

slow = pytest.mark.slow


def queue_up(fleet, make_runs):
    """They wait together, so that every worker is offered some."""
    fleet.client.set_limit("default", max_running=0)
    runs = make_runs()
    fleet.client.set_limit("default", max_running=None)
    return runs


def of_every_kind(fleet, count):
    repo, client = repos.repository(fleet.folder / "repo"), fleet.client
    kinds = [
        lambda: client.spawn(command=["cat", "a.txt"], repo=repo),
        lambda: client.spawn("Do it.", agent="claude"),
        *[lambda: fleet.bash("echo x > file")] * 6,
    ]
    return [kinds[number % len(kinds)]() for number in range(count)]


def was_handed_back(client, run):
    return any("handed it back unstarted" in text for text in notices(client, run))


@pytest.mark.parametrize(
    "kind",
    [
        sickness.FullDisk,
        pytest.param(sickness.NoInodes, marks=slow),
        pytest.param(sickness.ReadOnly, marks=slow),
        pytest.param(sickness.NoDescriptors, marks=slow),
        pytest.param(sickness.NoProcesses, marks=slow),
        pytest.param(sickness.NoKeepers, marks=slow),
        pytest.param(sickness.CrashingKeepers, marks=slow),
    ],
)
def test_a_sick_worker_hands_runs_back_rests_and_recovers(fleet, kind):
    client, well = fleet.client, well_host(fleet, "well", slots=2, wait=False)
    with kind(fleet) as sick:
        sick.start()
        fleet.await_worker(well)
        sick.begin()
        runs = [ended(client, run) for run in queue_up(fleet, lambda: of_every_kind(fleet, 24))]
        assert {run.host for run in runs} == {client.subagent(run.id).host for run in runs} == {"well"}
        assert any(was_handed_back(client, run) for run in runs)
        record = record_of(fleet, "sick")
        assert (record.state, record.resting_reason, record.slots, record.runs) == ("up", sick.reason, 4, ())
        assert sick.words in record.resting and "resting: " in sick.worker.log.read_text()

        sick.end()
        assert ended(client, fleet.bash("true", host="sick")).host == "sick"
        assert record_of(fleet, "sick").resting is None
        if kind is sickness.NoDescriptors:
            folders = {each.name for each in (sick.home / "work" / fleet.namespace).iterdir()}
            assert not folders & {run.subagent_id for run in runs if not client.subagent(run.id).repo}


@slow
def test_a_run_whose_git_meets_a_crashing_keeper_is_handed_back(fleet, tmp_path):
    with sickness.CrashingKeepers(fleet) as sick:
        sick.start(slots=8)
        well_host(fleet, "well")
        sick.begin()
        run = fleet.client.spawn(command=["true"], repo=repos.repository(tmp_path / "repo"))
        assert ended(fleet.client, run).host == "well" and was_handed_back(fleet.client, run)


def test_runs_wait_for_a_sick_host_that_is_the_only_one_and_say_why(fleet):
    client = fleet.client
    with sickness.FullDisk(fleet) as sick:
        sick.start()
        earlier = ended(client, fleet.bash("cat kept; echo x > kept"))
        sick.begin()
        runs = queue_up(fleet, lambda: [client.send(earlier.id, "again"), *of_every_kind(fleet, 3)])
        until(lambda: all(client.get(run.id).waiting_reason == "resting" for run in runs))
        for run in (client.get(run.id) for run in runs):
            assert (run.state, run.pid, run.host, run.started_at) == ("queued", None, None, None)
            assert "worker sick is resting" in run.waiting and sick.words in run.waiting
        assert [client.subagent(run.id).host for run in runs] == ["sick", None, None, None]
        sick.end()
        assert [ended(client, run).result for run in runs] == ["x\n", "one\n", "Done.", ""]


def test_a_run_that_is_handed_back_leaves_the_folder_of_an_earlier_run_though_it_is_empty(fleet):
    """A save takes a missing folder for one that no run had, and would leave out the conversation."""
    with sickness.NoDescriptors(fleet) as sick:
        sick.start()
        earlier = ended(fleet.client, fleet.bash("true"))
        sick.begin(leaving=0)
        run = fleet.client.send(earlier.id, "again")
        until(lambda: was_handed_back(fleet.client, run))
        assert os.path.isdir(fleet.client.subagent(run.id).cwd)
        sick.end()
        ended(fleet.client, run)


def test_a_runs_own_fault_fails_it_at_once_and_rests_nobody(fleet, tmp_path):
    client, worker = fleet.client, well_host(fleet, "well")
    spoiled = ended(client, fleet.bash('rmdir "$PWD"; touch "$PWD"'))
    runs = [
        client.spawn(command=["no-such"]),
        client.spawn(command=[os.strerror(24)]),
        fleet.bash("true", cwd=tmp_path / "No space left on device"),
        client.spawn("Do it.", agent="claude", env={"PATH": "/nowhere"}),
        client.spawn("Do it.", agent="claude", cwd=tmp_path / "nowhere"),
        client.spawn(command=["true"], repo=f"file://{tmp_path}/nothing"),
        client.spawn(command=["true"], portable=True, setup=["no-such"]),
        client.send(spoiled.id, "again"),
        fleet.bash("echo No space left on device >&2; exit 127"),
    ]
    codes = [ended(client, run, "failed").error.code for run in runs]
    assert codes == [*["start_failed"] * 5, "prepare_failed", "setup_failed", "start_failed", "exit_status"]
    assert not any(was_handed_back(client, run) for run in runs)
    assert "resting" not in worker.log.read_text() and record_of(fleet, "well").agents == ("claude",)


def test_a_run_that_had_a_process_is_not_handed_back_but_its_worker_rests(fleet):
    with sickness.FullDisk(fleet) as sick:
        sick.start()
        run = ended(fleet.client, fleet.bash("head -c 9M /dev/zero > big"), "failed")
        assert run.error.code == "exit_status" and not was_handed_back(fleet.client, run)
        assert until(lambda: record_of(fleet, "sick").resting_reason, timeout=10) == "disk"


def test_a_run_whose_setup_ran_is_not_handed_back(fleet, tmp_path):
    well_host(fleet, "well")
    setup = ["rm", str(tmp_path / "well/bin/claude")]
    run = ended(
        fleet.client, fleet.client.spawn("Do it.", agent="claude", portable=True, setup=setup), "failed"
    )
    assert run.error.code == "start_failed" and not was_handed_back(fleet.client, run)


@slow
def test_a_run_that_is_too_large_for_one_host_waits_for_another_and_fails_if_there_is_none(fleet, tmp_path):
    client, repo = fleet.client, repos.repository(tmp_path / "repo", {"big": os.urandom(2 << 20)})
    hurry = "from taskagents_worker._runs import health; health.FIRST_REST = health.LONGEST_REST = 0.02"
    with sickness.FullDisk(fleet) as sick:
        sick.start(argv=sickness.worker_after(tmp_path, hurry))
        sick.begin(leaving=1 << 20)
        alone = ended(client, client.spawn(command=["true"], repo=repo), "failed")
        assert alone.error.code == "prepare_failed" and sick.words in alone.error.message

        well_host(fleet, "well", slots=1)
        busy, run = fleet.started("sleep 60", host="well"), client.spawn(command=["true"], repo=repo)
        until(lambda: sum("handed it back" in text for text in notices(client, run)) > 11)
        client.kill(busy.id, grace=0)
        assert ended(client, run).host == "well"


def test_a_checkout_that_does_not_fit_goes_to_another_host_though_git_names_no_cause(fleet, tmp_path):
    client, repo = fleet.client, repos.repository(tmp_path / "repo", {"big": b"x" * (4 << 20)})
    hides_the_full_disk = """from taskagents_worker._runs.health import Health
Health._try_writing = lambda health: None"""
    with sickness.FullDisk(fleet) as sick:
        sick.start(argv=sickness.worker_after(tmp_path, hides_the_full_disk))
        sick.begin(leaving=1 << 20)
        well_host(fleet, "well", slots=1)
        busy, run = fleet.started("sleep 60", host="well"), client.spawn(command=["true"], repo=repo)
        until(lambda: was_handed_back(client, run) or client.get(run.id).done)
        client.kill(busy.id, grace=0)
        assert ended(client, run).host == "well"


@slow
def test_a_worker_that_has_lost_git_hands_back_the_runs_that_need_it(fleet, tmp_path):
    (folder := tmp_path / "tools").mkdir()
    (folder / "git").symlink_to(sickness.shutil.which("git"))
    fleet.worker("sick", env={"PATH": str(folder)})
    (folder / "git").rename(folder / "gone")
    run = fleet.client.spawn(command=["/bin/cat", "a.txt"], repo=repos.repository(tmp_path / "repo"))
    until(lambda: "git is no longer on its PATH" in (fleet.client.get(run.id).waiting or ""))
    (folder / "gone").rename(folder / "git")
    assert ended(fleet.client, run).result == "one\n"


BROKEN_AGENTS = {
    "removed": None,
    "without its interpreter": "#!/usr/bin/env nosuchnode\n",
    "damaged": "\x7fELF\0\0",
}


@slow
def test_a_broken_agent_is_withdrawn_until_it_is_mended(fleet, tmp_path):
    client, well = fleet.client, well_host(fleet, "well", slots=1, wait=False)
    well_host(fleet, "sick")
    fleet.await_worker(well)
    for script in BROKEN_AGENTS.values():
        stand_ins.install(tmp_path / "sick", "claude", script or "")
        if not script:
            (tmp_path / "sick/bin/claude").unlink()
        runs = queue_up(fleet, lambda: [client.spawn("Do it.", agent="claude") for _ in range(12)])
        assert {ended(client, run).host for run in runs} == {"well"}
        record = until(lambda: (record := record_of(fleet, "sick")).withdrawn and record)
        assert "cannot run" in record.withdrawn["claude"] and (record.agents, record.resting) == ((), None)
        ended(client, fleet.bash("true", host="sick"))
        stand_ins.install(tmp_path / "sick", "claude", CLAUDE)
        ended(client, client.spawn("Do it.", agent="claude", host="sick"))
        assert record_of(fleet, "sick").withdrawn == {}


def test_an_agent_that_no_host_can_run_fails_with_the_cause(fleet, tmp_path):
    well_host(fleet, "sick")
    stand_ins.install(tmp_path / "sick", "claude", BROKEN_AGENTS["without its interpreter"])
    run = ended(fleet.client, fleet.client.spawn("Do it.", agent="claude"), "failed")
    assert run.error.code == "start_failed" and "'nosuchnode' is not on PATH" in run.error.message


@slow
def test_an_agent_that_starts_and_cannot_load_itself_fails_only_the_runs_that_it_had(fleet, tmp_path):
    client, well = fleet.client, well_host(fleet, "well", slots=1, wait=False)
    well_host(fleet, "sick", slots=1)
    fleet.await_worker(well)
    stand_ins.install(tmp_path / "sick", "claude", "#!/bin/sh\necho 'Cannot find module cli.js' >&2; exit 1")
    runs = queue_up(fleet, lambda: [client.spawn("Do it.", agent="claude") for _ in range(20)])
    assert [client.wait(run.id, timeout=60).state for run in runs].count("failed") == 1
    assert "Cannot find module" in record_of(fleet, "sick").withdrawn["claude"]
    stand_ins.install(tmp_path / "sick", "claude", CLAUDE)
    ended(client, client.spawn("Do it.", agent="claude", host="sick"))


# The worker waits for a file, between its verdict on a run and its report of it. It tries neither run
# until it has both, because it takes no more once it has found that it is sick.
HELD_BACK = """import asyncio, os
from taskagents_worker._runs.job import Job
attempt, hand_back, both = Job._attempt, Job._hand_back, asyncio.Barrier(2)
async def together(job, claimed):
    await both.wait()
    return await attempt(job, claimed)
async def held(job, *arguments):
    open({folder!r} + "/judged-" + job.id, "w").close()
    while not os.path.exists({folder!r} + "/go"):
        await asyncio.sleep(0.01)
    return await hand_back(job, *arguments)
Job._attempt, Job._hand_back = together, held
"""


@slow
@pytest.mark.parametrize("has_repo", [False, True])
def test_a_kill_or_a_steer_that_races_a_hand_back_stands_and_ties_nothing_to_the_host(
    fleet, tmp_path, has_repo
):
    client, options = fleet.client, {"repo": repos.repository(tmp_path / "repo")} if has_repo else {}
    with sickness.FullDisk(fleet) as sick:
        sick.start(argv=sickness.worker_after(tmp_path, HELD_BACK.format(folder=str(tmp_path))))
        sick.begin()
        killed, steered = queue_up(fleet, lambda: [fleet.bash("cat", "task", **options) for _ in range(2)])
        until(lambda: all((tmp_path / f"judged-{run.id}").exists() for run in (killed, steered)))
        client.kill(killed.id, wait=False)
        replacement = client.steer(steered.id, "instead", wait=False)
        (tmp_path / "go").touch()
        assert in_state(client, killed, "killed").pid is in_state(client, steered, "steered").pid is None
        well_host(fleet, "well")
        assert "instead" in ended(client, replacement).result
        assert ended(client, client.retry(killed.id)).host == "well"


# The worker acts on a heartbeat's answer from before its hand-back, once another worker has the run.
STALE_ANSWER = """import asyncio, os
from taskagents._for_worker import Expected
from taskagents_worker._supervisor.jobs import Jobs
run, report_missing = Jobs._run, Jobs._report_missing
async def late(jobs, job):
    await run(jobs, job)
    while not os.path.exists({folder!r} + "/go"):
        await asyncio.sleep(0.01)
    stale = Expected()
    stale.add(job.id, "running")
    jobs.reconcile(stale, [])
async def noted(jobs, run_id):
    await report_missing(jobs, run_id)
    if os.path.exists({folder!r} + "/go"):
        open({folder!r} + "/reported", "w").close()
Jobs._run, Jobs._report_missing = late, noted
"""


def test_a_worker_cannot_end_a_run_that_it_has_handed_back(fleet, tmp_path):
    with sickness.FullDisk(fleet) as sick:
        sick.start(argv=sickness.worker_after(tmp_path, STALE_ANSWER.format(folder=str(tmp_path))), slots=8)
        well_host(fleet, "well", slots=1)
        sick.begin()
        run = fleet.started("sleep 60")
        assert was_handed_back(fleet.client, run)
        (tmp_path / "go").touch()
        until((tmp_path / "reported").exists)
        assert fleet.client.get(run.id).state == "running"
