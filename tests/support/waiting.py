import time

import psutil

PATIENCE = 60


def until(condition, what=None, timeout=PATIENCE):
    """Polls until the condition returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        if time.monotonic() > deadline:
            code = condition.__code__
            raise AssertionError(f"gave up waiting for {what or f'{code.co_filename}:{code.co_firstlineno}'}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value


def in_state(client, run, state):
    until(lambda: client.get(run.id).state == state, f"{run.id} to be {state}")
    return client.get(run.id)


def printed(client, run, text):
    until(lambda: text in client.output(run.id), f"{run.id} to print {text!r}")
    return client.get(run.id)


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
