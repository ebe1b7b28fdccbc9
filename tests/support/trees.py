"""Process trees that are hard to kill: `trees.py SHAPE FOLDER` grows one.

Every member inherits a lock on FOLDER/lock, which the kernel frees as the last of them dies. So
`is_gone` does not depend on the code under test. A tree grown while another holds the lock leaves
FOLDER/overlap. All members end by themselves within a minute or two.
"""

import fcntl
import os
import signal
import sys
import threading
import time
from pathlib import Path

LIFETIME = 60
END = time.monotonic() + LIFETIME


def command(shape, folder):
    return [sys.executable, "-I", "-S", __file__, shape, str(folder)]


def is_gone(folder):
    with open(Path(folder, "lock"), "a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True


def linger():
    time.sleep(max(0, END - time.monotonic()))
    os._exit(0)


def child(*steps):
    """Returns once the child has taken its steps, or replaced itself."""
    done, signal_done = os.pipe()
    if (pid := os.fork()) == 0:
        for step in steps:
            step()
        os.write(signal_done, b".")
        linger()
    os.close(signal_done)
    os.read(done, 1)
    os.close(done)
    return pid


def be_deaf():
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)


def daemonise():
    os.setsid()
    if os.fork():
        os._exit(0)


def drop_environment():
    os.execve("/bin/sleep", ["sleep", str(LIFETIME)], {})


def stopped_child():
    pid = child()
    os.kill(pid, signal.SIGSTOP)  # the kernel hangs it up, should its group be orphaned


def heir_on_term():
    def handler(*_):
        child(os.setsid, lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
        os._exit(0)

    signal.signal(signal.SIGTERM, handler)


def hopper():
    """No pid or session of it lasts much more than a millisecond."""
    if os.fork() == 0:
        be_deaf()
        while time.monotonic() < END and os.fork() == 0:
            os.setsid()
        os._exit(0)


def child_of_a_thread():
    started = threading.Event()
    threading.Thread(target=lambda: (child(os.setsid, be_deaf), started.set(), linger()), daemon=True).start()
    started.wait()


def odd_name():
    Path("/proc/self/comm").write_bytes(b") 1 \xff\n(")


SHAPES = {
    "single": lambda: None,
    "grandchildren": lambda: [child(child, child) for _ in range(2)],
    "ignores-term": lambda: (be_deaf(), child()),
    "child-ignores-term": lambda: child(be_deaf),
    "stopped-child": stopped_child,
    "own-group": lambda: child(os.setpgrp),
    "own-session": lambda: child(os.setsid),
    "daemon": lambda: child(daemonise),
    "daemon-empty-env": lambda: child(daemonise, drop_environment),
    "forks-on-term": heir_on_term,
}
WORSE_SHAPES = {
    "worst": lambda: (be_deaf(), child(daemonise, drop_environment)),
    "hopper": hopper,
    "child-of-a-thread": child_of_a_thread,
    "odd-name": lambda: child(os.setsid, be_deaf, odd_name, child),
    "two-hundred": lambda: [child(os.setsid, be_deaf) for _ in range(200)],
}


def grow(shape, folder):
    folder.mkdir(parents=True, exist_ok=True)
    if not is_gone(folder):
        (folder / "overlap").touch()
    lock = os.open(folder / "lock", os.O_RDWR)
    os.set_inheritable(lock, True)
    fcntl.flock(lock, fcntl.LOCK_EX)
    {**SHAPES, **WORSE_SHAPES}[shape]()
    (folder / "ready").touch()
    print("ready", flush=True)
    linger()


if __name__ == "__main__":
    grow(sys.argv[1], Path(sys.argv[2]))
