"""The wheel, and the files that deploy it."""

import json
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support import needs
from support.needs import ROOT
from support.servers import REDIS, Fleet, Redis, bare_env, free_port


@pytest.fixture(scope="module")
def compose():
    folder = next(needs.TOOLS.glob("compose/**/docker-compose"), needs.TOOLS / "none").parent
    argv = [needs.program("docker-compose", folder), "--profile", "*", "config", "--format", "json"]
    assert subprocess.run(argv, cwd=ROOT, env={}, capture_output=True).returncode != 0
    env = {"REDIS_PASSWORD": "s3cret", "TASKAGENTS_TOKEN": "t0ken-of-some-length"}
    return json.loads(subprocess.run(argv, cwd=ROOT, env=env, capture_output=True, check=True).stdout)[
        "services"
    ]


def test_the_wheel_runs_the_main_job_away_from_the_checkout(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
    assert sorted(path.name.partition("-")[0] for path in site.iterdir()) == ["taskagents"] * 2 + [
        "taskagents_worker"
    ]
    assert (site / "taskagents/py.typed").exists() and (site / "taskagents/_web/static/app.js").exists()
    env = bare_env(tmp_path) | {"PYTHONPATH": str(site)}
    env["PATH"] += f":{Path(REDIS).parent}"
    program = "import taskagents, taskagents_worker as w; print(taskagents.__file__, w.__file__)"
    found = subprocess.check_output([sys.executable, "-c", program], env=env, cwd=tmp_path, text=True)
    assert found.count(str(site)) == 2
    subprocess.run([sys.executable, "-m", "taskagents", "demo"], env=env, cwd=tmp_path, check=True)


def test_compose_keeps_redis_private_and_gives_workers_time(compose):
    assert "ports" not in compose["redis"] and compose["redis"]["volumes"][0]["target"] == "/data"
    assert compose["worker"]["init"] and compose["worker"]["stop_grace_period"] == "2h0m0s"
    assert not {"container_name", "hostname", "ports"} & compose["worker"].keys()
    dockerfile = (ROOT / compose["worker"]["build"]["dockerfile"]).read_text()
    assert "\nUSER taskagents\n" in dockerfile
    copied = [path for line in re.findall("^COPY (.*)", dockerfile, re.M) for path in line.split()[:-1]]
    assert copied and all((ROOT / path).exists() for path in copied)


def test_the_commands_in_compose_work_natively(compose, tmp_path):
    port, worker = free_port(), compose["worker"]
    env = {
        name: value.replace("@redis:6379", f"@127.0.0.1:{port}")
        for name, value in worker["environment"].items()
    }
    with (
        Redis(*compose["redis"]["command"][1:], "--port", port),
        Fleet(env["TASKAGENTS_URL"], tmp_path) as fleet,
    ):
        process = fleet.worker(argv=worker["command"], env=env)
        assert fleet.cli("run", "--", "echo", "hi").stdout == "hi\n"
        assert {each["status"] for each in json.loads(fleet.cli("doctor", "--json").stdout)} == {"ok"}
        assert compose["dashboard"]["command"] == ["taskagents", "dashboard", "--host", "0.0.0.0"]
        assert {port["host_ip"] for name in ("dashboard", "flower") for port in compose[name]["ports"]} == {
            "127.0.0.1"
        }
        process.terminate()
        assert process.wait(60) == 0


def test_the_systemd_unit_is_valid_and_its_command_works(fleet, tmp_path):
    text = (ROOT / "workers/taskagents-worker.service").read_text()
    text = text.replace("/opt/taskagents/bin", str(Path(sys.executable).parent))
    (unit := tmp_path / "taskagents-worker.service").write_text(text)
    verdict = subprocess.run(
        [needs.program("systemd-analyze"), "verify", unit], capture_output=True, text=True
    )
    assert verdict.returncode == 0 and unit.name not in verdict.stderr
    fleet.worker(argv=shlex.split(re.search("^ExecStart=(.*)", text, re.M)[1]))
    assert fleet.client.wait(fleet.bash("true").id).state == "succeeded"
