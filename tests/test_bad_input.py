import pytest

from support.servers import free_port
from taskagents import Client, InvalidInput, LimitExceeded, NotFound, StoreUnavailable
from taskagents._settings import load_settings
from taskagents._text import parse_duration


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "an agent or a command"),
        ({"command": ["x"], "agent": "claude"}, "not both"),
        ({"command": []}, "command is empty"),
        ({"command": [""]}, "command is empty"),
        ({"command": "ls -l"}, "list of arguments"),
        ({"command": ["x", "a\0b"]}, "argument 1 of command holds a NUL"),
        ({"command": ["x", 1]}, "must be a string"),
        ({"command": ["x", "\udcff"]}, "not valid UTF-8"),
        ({"command": ["x"], "cwd": "a\0"}, "cwd holds a NUL"),
        ({"command": ["x"], "env": {"A=B": "s3cret"}}, "holds '='"),
        ({"command": ["x"], "env": {"A": "s3cret\0"}}, "'A' in env holds a NUL"),
        ({"command": ["x"], "label": "a\x1b[2J"}, "control characters"),
        ({"command": ["x"], "queue": "a|b"}, "queue must be"),
        ({"command": ["x"], "owner": ""}, "owner is empty"),
        ({"command": ["x"], "run_timeout": 0}, "more than 0"),
        ({"command": ["x"], "run_timeout": float("nan")}, "number of seconds"),
        ({"command": ["x"], "idle_timeout": "soon"}, "not a duration"),
        ({"command": ["x"], "metadata": {"a": object()}}, "plain JSON"),
        ({"command": ["x"], "model": "m"}, "model is for an agent"),
        ({"agent": "claude", "permissions": "root"}, "read, edit, full"),
    ],
)
def test_a_bad_spawn_names_its_cause_and_records_nothing(fake, options, cause):
    with pytest.raises(InvalidInput, match=cause) as error:
        fake.spawn("task", **options)
    assert "s3cret" not in str(error.value) and "\n" not in str(error.value)
    assert not fake.list()


def test_text_past_the_limit_is_refused_before_redis_is_asked():
    client = Client(f"redis://127.0.0.1:{free_port()}")
    for call in (
        lambda: client.spawn("é" * (1 << 19) + "x", command=["x"]),
        lambda: client.steer("x", "x" * ((1 << 20) + 1)),
        lambda: client.send("x", "x" * ((1 << 20) + 1)),
    ):
        with pytest.raises(LimitExceeded, match="1 MiB"):
            call()


def test_a_target_cannot_reach_another_key(fleet):
    run = fleet.bash("true")
    fleet.client.send(run.id, "[1]")
    for target in (
        "nope",
        "*",
        f"{run.subagent_id}:spec",
        f"{run.subagent_id}:log",
        f"{run.subagent_id}-2:message",
    ):
        with pytest.raises(NotFound, match="no run or subagent"):
            fleet.client.kill(target)


def test_odd_text_is_stored_as_it_is(fleet):
    odd = 'a:b|c* "q" \\ / 🙂 %s'
    run = fleet.bash("true", odd, label=odd, owner=odd, key=odd, metadata={odd: None})
    [found] = fleet.client.list(owner=odd, search=odd)
    assert (found.id, found.label, found.prompt, found.metadata) == (run.subagent_id, odd, odd, {odd: None})


@pytest.mark.parametrize(
    "url",
    [
        "localhost:6379",
        "http://:s3cret@host",
        "redis://",
        "redis://:s3cret@host:port",
        "redis://:s3cret@host/db",
        "redis://:s3cret/x@host",
        "redis://:s3cret#x@host",
        "redis://user:s3cret?x@host",
        "redis://:s3cret@host?colour=red",
        "redis://:s3cret@[::1",
        "rediss://:s3cret@host?ssl_ca_certs=/no/such/file",
        "unix://relative.sock",
        "sentinel://:s3cret@host",
        "redis+cluster://:s3cret@host",
    ],
)
def test_a_bad_url_is_refused_without_its_password(url):
    with pytest.raises(InvalidInput, match="bad Redis URL") as error:
        Client(url)
    assert "s3cret" not in str(error.value)


def test_no_url_names_the_remedies():
    with pytest.raises(InvalidInput, match=r"TASKAGENTS_URL.*Client.local"):
        Client()


def test_an_unreachable_redis_is_named_without_its_password():
    port = free_port()
    client = Client(f"redis://:s3cret@127.0.0.1:{port}", timeout=0.1)
    for call in (client.list, lambda: client.wait("x")):
        with pytest.raises(StoreUnavailable, match=f"127.0.0.1:{port}") as error:
            call()
        assert "s3cret" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("2h", 7200), ("1h 30m", 5400), ("1.5", 1.5), ("250MS", 0.25), ("7d", 604800)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "-1", "nan", "inf", "5x", "1h30", "1,5s"])
def test_what_is_no_duration(text):
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flags_beat_variables_which_beat_the_file_however_it_was_saved(tmp_path, monkeypatch, encoding):
    (tmp_path / "config.toml").write_bytes('slots = 1\r\nlease = "2m"\r\nqueues = ["a"]\r\n'.encode(encoding))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TASKAGENTS_HOME", "~")
    monkeypatch.setenv("TASKAGENTS_SLOTS", "2")
    monkeypatch.setenv("TASKAGENTS_QUEUES", "b, c")
    settings = load_settings(slots=3)
    assert (settings.slots, settings.queues, settings.lease, settings.home) == (3, ["b", "c"], 120, tmp_path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("slotz = 1", "unknown key 'slotz'; the nearest valid one is 'slots'"),
        ("slots = 0", "bad slots in .*config.toml"),
        ("slots = ", "not valid TOML.*line 1"),
    ],
)
def test_a_bad_file_is_named(tmp_path, content, cause):
    (tmp_path / "config.toml").write_text(content + "\n")
    with pytest.raises(InvalidInput, match=cause):
        load_settings(home=tmp_path)
