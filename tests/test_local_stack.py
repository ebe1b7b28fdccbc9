import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from support import leaks, trees
from support.servers import REDIS, TASKAGENTS, bare_env
from support.waiting import alive, until


class Home:
    def __init__(self, folder):
        self.folder, self.env = folder, bare_env(folder)
        self.env["PATH"] += f":{Path(REDIS).parent}"

    def start(self, *arguments):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*TASKAGENTS, *arguments], env=self.env, cwd=self.folder, **options)

    def cli(self, *arguments):
        process = self.start(*arguments)
        out, err = process.communicate()
        assert process.returncode == 0, err
        return out, err

    def pid(self, server):
        return int(next(self.folder.glob(f"taskagents/local/{server}*.pid")).read_text())


@pytest.fixture
def home(tmp_path):
    folder = tmp_path / "a home, #1 é"
    folder.mkdir()
    yield (home := Home(folder))
    home.cli("down")


def test_run_works_with_nothing_configured_and_down_leaves_no_process(home, tmp_path):
    before = leaks.descendants()
    out, err = home.cli("run", "--", "pwd")
    assert out == f"{home.folder}\n" and "started a local Redis and worker" in err
    assert stat.S_IMODE((home.folder / "taskagents/local").stat().st_mode) == 0o700
    assert home.cli("spawn", "--label", "tree", "--", *trees.command("daemon", tmp_path))[1] == ""
    until((tmp_path / "ready").exists)
    assert not list(psutil.Process(home.pid("redis")).net_connections("inet"))
    home.cli("down")
    assert not [each for each in leaks.descendants() - before if alive(each.pid)]
    assert "killed" in home.cli("info", "tree")[0]


def test_callers_that_start_it_at_once_get_one_stack(home):
    callers = [home.start("run", "--", "echo", str(number)) for number in range(4)]
    outs, errs = zip(*(caller.communicate() for caller in callers), strict=True)
    assert outs == ("0\n", "1\n", "2\n", "3\n")
    assert sum("started a local" in err for err in errs) == 1


@pytest.mark.parametrize("victims", [["redis"], ["worker"], ["redis", "worker"]])
def test_a_stale_stack_heals(home, victims):
    home.cli("up")
    for pid in map(home.pid, victims):
        os.kill(pid, signal.SIGKILL)
        until(lambda pid=pid: not alive(pid) and psutil.Process(pid).num_threads() == 1)
    assert home.cli("run", "--", "echo", "healed")[0] == "healed\n"


def test_a_stale_pid_file_never_gets_a_stranger_signalled(home):
    home.cli("up")
    home.cli("down")
    with subprocess.Popen(["sleep", "60"]) as stranger:
        (home.folder / "taskagents/local/redis.pid").write_text(str(stranger.pid))
        assert "not running" in home.cli("down")[0]
        assert stranger.poll() is None
        stranger.kill()


def test_without_redis_fakeredis_stands_in_and_says_so(home):
    home.env["PATH"] = str(home.folder)
    out, err = home.cli("run", "--", sys.executable, "-c", "print('x' * 600_000)")
    assert out == "x" * 600_000 + "\n"
    assert "nothing is kept" in err and "apt install redis-server" in err


def test_a_bad_agent_entry_is_a_bad_setting_and_a_new_one_needs_a_restart(home):
    (config := home.folder / "taskagents/config.toml").parent.mkdir()
    config.write_text("[agents.mine]\nstrat = ['echo']")
    refused = home.start("run", "--", "true")
    assert "the local worker did not start: [agents.mine]" in refused.communicate()[1]
    assert refused.returncode == 2

    del home.env["TASKAGENTS_OFFER"]
    config.write_text("offer = []")
    home.cli("up")
    config.write_text("offer = ['mine']\n[agents.mine]\nstart = ['echo', '{prompt}']")
    assert "`taskagents down`" in home.cli("spawn", "--agent", "mine", "hi")[1]
    home.cli("down")
    assert home.cli("run", "--agent", "mine", "hi")[0] == "hi\n"


def test_up_prints_its_url_and_warns_when_another_is_set(home):
    home.env["TASKAGENTS_URL"] = home.cli("up")[0].strip()
    assert "local" in home.cli("workers")[0] and home.cli("up")[1] == ""
    home.env["TASKAGENTS_URL"] = f"unix://{home.folder.parent}/other.sock"
    assert "another URL is set" in home.cli("up")[1]


def test_python_joins_the_same_stack(home):
    program = "import taskagents as t; c = t.Client.local(); c.wait(c.spawn(command=['true'], label='py').id)"
    subprocess.run([sys.executable, "-c", program], env=home.env, check=True)
    assert "succeeded" in home.cli("info", "py")[0]


def test_the_demo_steers_and_kills_on_a_stack_of_its_own(home):
    home.env["TASKAGENTS_URL"] = "not even a URL"
    verdicts = [line.split()[2] for line in home.cli("demo")[0].splitlines() if line.startswith("  pid")]
    assert verdicts == ["alive", "alive", "gone", "gone"] * 2
    assert not (home.folder / "taskagents").exists()
