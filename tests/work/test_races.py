"""Work is not lost, kept for too long or misreported when calls overlap or an earlier step went wrong."""

import errno
import io
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.patched import worker_after
from support.proxy import Proxy
from support.repos import commit, ended, git, host, notices, stored_bytes
from support.waiting import printed, until
from taskagents_worker._workspaces import cache


@pytest.mark.parametrize(
    "damage", ["rm -rf .git", "git reset -q; git gc -q --prune=now", 'rm -r "${PWD}side/git"']
)
def test_a_file_that_was_staged_is_saved_after_its_object_was_dropped(live, shop, damage):
    stage = "mkdir d; echo x > d/x; git add d; git write-tree"
    script = f"if test -e d; then {damage} && echo more >> a.txt; else {stage}; fi"
    run = ended(live.client, live.bash(script, repo=shop))
    run = ended(live.client, live.client.send(run.id, "again"))
    assert run.unsaved is None
    assert [each.path for each in live.client.changes(run.id).files] == ["a.txt", "d/x"]


def test_changes_that_are_applied_at_once_to_one_file_all_arrive(fake, shop):
    lines, runs = [f"line {number}\n" for number in range(80)], []
    commit(shop, {"long": "".join(lines)})
    for number in range(5, 80, 10):
        (shop / "long").write_text("".join(lines).replace(f"line {number}\n", "edited\n"))
        runs.append(fake.spawn("x", agent="a", portable=True))
        fake.finish(runs[-1].id, diff=git(shop, "diff").encode() + b"\n")
    git(shop, "checkout", "long")
    with ThreadPoolExecutor(len(runs)) as pool:
        list(pool.map(lambda run: fake.apply(run.id, shop), runs))
    assert (shop / "long").read_text().count("edited") == len(runs)


def test_a_subagent_that_is_deleted_while_it_is_being_saved_leaves_no_blob(fleet, server):
    with Proxy(server) as proxy:
        reached, held, recorded = threading.Event(), threading.Event(), threading.Event()

        def hold_uploads(chunk):
            if b'"holder"' in chunk:
                reached.set()
                held.wait(60)
            if b'"final"' in chunk:
                recorded.set()

        proxy.on_request = hold_uploads
        worker = host(fleet, "a", url=proxy.url)
        run = printed(fleet.client, fleet.bash("echo x > x; echo made; sleep 600", portable=True), "made")
        fleet.client.kill(run.id)
        assert reached.wait(30)
        fleet.client.delete(run.id)
        held.set()
        assert recorded.wait(30)
        until(lambda: not stored_bytes(server, fleet))
        worker.end()


def test_blobs_that_cannot_be_removed_keep_no_others_in_redis(fleet, server):
    blobs = fleet.client._verbs._session.blobs
    blobs.put("it", io.BytesIO(b"content"), "somebody")
    gone = '{"id":"0","size":1,"token":"0","url":"retired://bucket"}'
    server.raw.zadd(f"{fleet.namespace}:blobs:trash", {gone: 0})
    blobs.release("somebody")
    assert stored_bytes(server, fleet) == 0
    assert server.raw.zrange(f"{fleet.namespace}:blobs:trash", 0, -1) == [gone.encode()]


def test_a_pack_that_a_run_has_written_to_is_not_given_to_the_next(fleet, shop):
    fleet.worker()
    spoil = "for f in .git/objects/pack/*; do chmod u+w $f; : > $f; done"
    for repo in (shop, f"file://{shop}"):
        ended(fleet.client, fleet.bash(spoil, repo=repo))
        assert ended(fleet.client, fleet.bash("git show HEAD:a.txt", repo=repo)).result == "one\n"


def test_packs_are_copied_where_they_cannot_be_linked(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))

    monkeypatch.setattr(os, "link", refuse)
    (tmp_path / "pack-1.pack").write_bytes(b"objects")
    (tmp_path / "git/objects/pack").mkdir(parents=True)
    cache.link([tmp_path / "pack-1.pack"], [tmp_path / "git"])
    assert Path(tmp_path, "git/objects/pack/pack-1.pack").read_bytes() == b"objects"


def test_a_name_that_git_refuses_is_not_left_out_in_silence(live, shop):
    run = ended(live.client, live.bash("echo x > 'git~1'; echo more >> a.txt", repo=shop))
    assert [each.path for each in live.client.changes(run.id).files] == ["a.txt"]
    assert "git~1 was not saved: git does not allow that name" in notices(live.client, run)


LOSES_A_BLOB = """
from taskagents._store.worker_scripts import WorkerScripts

def saved(self, run, report, save=None, saved=WorkerScripts.saved):
    return saved(self, run, {**report, "blobs": ["0" * 64]} if save else report, save)

WorkerScripts.saved = saved
"""


def test_a_run_ends_and_says_why_if_redis_has_lost_a_blob_of_its_save(fleet, shop):
    host(fleet, "a", argv=worker_after(fleet.folder, LOSES_A_BLOB))
    run = ended(fleet.client, fleet.bash("echo more >> a.txt", repo=shop))
    assert "was removed before its save was recorded" in run.unsaved
