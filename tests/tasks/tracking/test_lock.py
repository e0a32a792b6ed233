import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from policyline.tasks.tracking.lock import LockLostError, ModelLock
from policyline.tasks.tracking.store import client


@pytest.fixture
def model(name):
    client().create_registered_model(name, tags={"count": "0"})
    return name


def test_contenders_take_turns_and_leave_no_trace(model):
    def increment(_):
        with ModelLock(client(), model):
            count = int(client().get_registered_model(model).tags["count"])
            time.sleep(0.02)
            client().set_registered_model_tag(model, "count", count + 1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment, range(16)))
    assert client().get_registered_model(model).tags == {"count": "16"}


def test_a_held_lock_keeps_others_out_but_not_from_other_models(model):
    client().create_registered_model(f"{model}-other")
    with ModelLock(client(), model):
        with ModelLock(client(), f"{model}-other", wait=0):
            pass
        with pytest.raises(TimeoutError, match="has held"), ModelLock(client(), model, wait=0.2):
            pass


def test_an_error_frees_the_lock(model):
    with pytest.raises(KeyError), ModelLock(client(), model):
        raise KeyError
    assert client().get_registered_model(model).tags == {"count": "0"}


def test_a_silent_holder_loses_the_lock_and_is_told_before_it_writes(model):
    with ModelLock(client(), model, lease=0.3) as silent:
        with ModelLock(client(), model, lease=0.3):
            pass
        with pytest.raises(LockLostError):
            silent.confirm()


@pytest.mark.slow
def test_the_lock_of_a_killed_process_frees_itself(model):
    script = f"""
import os, signal
from policyline.tasks.tracking.lock import ModelLock
from policyline.tasks.tracking.store import client
with ModelLock(client(), {model!r}):
    os.kill(os.getpid(), signal.SIGKILL)
"""
    assert subprocess.run([sys.executable, "-P", "-c", script]).returncode == -9
    assert len(client().get_registered_model(model).tags) == 2
    with ModelLock(client(), model, lease=0.5):
        pass
    assert client().get_registered_model(model).tags == {"count": "0"}
