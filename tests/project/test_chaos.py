import threading
import time

import pytest

from chaos import storm
from support.waiting import until

pytestmark = pytest.mark.slow


def test_a_minute_of_chaos_breaks_no_guarantee(tmp_path):
    report = storm.run(tmp_path, seed=1, operations=10_000, faults=200, seconds=60)
    assert not any(report["violations"].values()), (tmp_path / "suspects.txt").read_text()
    assert report["processes_started"] > 50 and report["children"] > 0 and len(report["faults"]) > 3
    assert report["changes_of_host"] > 0


def test_the_checker_catches_a_stop_that_skips_the_proof_of_death_and_a_move_that_skips_the_save(tmp_path):
    violations = storm.run(tmp_path, seed=1, operations=400, faults=0, seconds=60, broken=True)["violations"]
    assert violations["survivors"] and violations["overlaps"] and violations["lost_work"]


def test_a_killed_worker_is_to_blame_for_a_claim_that_arrives_late_and_for_no_other_run(tmp_path):
    (tmp_path / "calls").touch()
    (tmp_path / "journal").touch()
    has_claimed, claims_pass, others_pass = (threading.Event() for _ in range(3))

    def hold(request):
        if b'"claims"' in request:
            has_claimed.set()
            claims_pass.wait(60)
        elif has_claimed.is_set():  # a settlement or a heartbeat could take the offer back
            others_pass.wait(60)

    with storm.brewing(tmp_path, seed=1) as calm:
        client = calm.fleet.client
        earlier = client.wait(client.spawn(command=["true"], host="b").id)  # Redis now has the script
        calm.proxy.on_request = hold
        late = client.spawn(command=["true"], host="b")
        assert has_claimed.wait(60)
        calm.kill_worker(calm.workers["w3"])
        time.sleep(1)  # the link's delay
        claims_pass.set()
        until(lambda: client.subagent(late.id).cwd, "the claim")
        others_pass.set()
        late = client.wait(late.id)
        later = client.wait(client.spawn(command=["true"], host="b").id)
        checker = calm.checker()
    assert (late.error.code, late.pid, later.state) == ("worker_died", None, "succeeded")
    assert [checker.was_struck(run) for run in (earlier, late, later)] == [False, True, False]
