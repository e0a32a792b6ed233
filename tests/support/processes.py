"""Starting, watching and cleaning up after the command line's processes."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil


def eventually(condition, seconds=240, every=0.1):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(every)
    return value


def alive(processes):
    def running(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    return [process for process in processes if running(process)]


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


@contextmanager
def started(*arguments, cwd, env=None, module="policyline.flows.cli"):
    """The command, running in its own process group as it would under a shell. Its output goes to files."""
    with (cwd / "stdout").open("w") as stdout, (cwd / "stderr").open("w") as stderr:
        process = subprocess.Popen(
            [sys.executable, "-m", module, *map(str, arguments)],
            cwd=cwd,
            env=os.environ | (env or {}),
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
            # A test runner started in the background ignores Ctrl-C, and its children would too.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        print((cwd / "stderr").read_text())
