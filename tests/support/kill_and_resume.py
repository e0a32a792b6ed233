"""Kills `policyline train` with SIGKILL at random moments, resumes it, and checks the outcome.

Usage: python tests/support/kill_and_resume.py KILLS [SEED]
"""

import itertools
import json
import os
import random
import shutil
import signal
import sys
import tempfile
import time
import uuid
from pathlib import Path

from processes import eventually, started
from troubled import offline_spec, online_spec

MOMENTS = ("checkpoint", "registration", "training", "export", "start")
ROUNDS = 12


def checkpoint_steps(folder):
    return max((int(path.name) for path in folder.glob("checkpoints/*") if path.name.isdigit()), default=0)


def last_logged_step(folder):
    spool = folder / "metrics-v1.jsonl"
    lines = spool.read_text().split("\n")[:-1] if spool.exists() else []
    return max((json.loads(line)[1] for line in lines), default=0)


def train(folder, *arguments):
    with started("train", *arguments, "--json", cwd=folder) as process:
        assert process.wait(900) == 0
    return json.loads((folder / "stdout").read_text())


def final_state(result, folder):
    from safetensors.numpy import load_file

    from policyline.tasks.tracking.store import download

    return load_file(download(f"{result['checkpoint_uri']}/state.safetensors", Path(tempfile.mkdtemp(dir=folder))))


def state_after_resuming(spec, checkpoint, folder):
    """Resumes in this process, with no flow: a second resume for the command's to be compared with."""
    from concurrent.futures import ThreadPoolExecutor

    from safetensors.numpy import load_file

    from policyline.rllib_core.training.trainer import Trainer
    from policyline.tasks.home import home

    spec.activate()
    with (
        Trainer(spec, home("cache"), on_metrics=lambda values, step: None) as trainer,
        ThreadPoolExecutor(3) as pool,
    ):
        if checkpoint.exists():
            trainer.restore(checkpoint)
        trainer.start()
        while not trainer.finished:
            round_ = trainer.next_round()
            list(pool.map(lambda stage: stage(), (round_.sample, round_.load, round_.learn)))
        (folder / "second").mkdir()
        trainer.save(folder / "second")
    return load_file(folder / "second" / "state.safetensors")


def kill_and_resume(folder, moment, offline, rng):
    import numpy as np
    import recorded

    from policyline.rllib_core.training.spec_file import load_spec
    from policyline.tasks.home import home
    from policyline.tasks.tracking.registry import find_model

    name = f"killed-{uuid.uuid4().hex[:8]}"
    in_rounds = {"total_steps": ROUNDS * 2 * 20, "algorithm": {"kind": "bc", "updates": 20}}
    path = offline_spec(folder, name, **in_rounds) if offline else online_spec(folder, name, ROUNDS)
    spec = load_spec(path, [])
    round_steps = spec.total_steps // ROUNDS

    with started("train", path, cwd=folder) as process:
        (run,) = eventually(lambda: recorded.runs(name), every=0.02)
        local = home("runs") / run.info.run_id
        step = rng.randrange(1, ROUNDS // 2) * round_steps
        reached, delay = {
            "start": (lambda: True, 0.5),
            "training": (lambda: checkpoint_steps(local) >= step, 0.1),
            "checkpoint": (
                lambda: checkpoint_steps(local) >= step and (local / "checkpoints/partial").exists(),
                0,
            ),
            "export": (lambda: checkpoint_steps(local) >= spec.total_steps, 1.5),
            "registration": (lambda: find_model(name), 0.15),
        }[moment]
        eventually(lambda: reached() or process.poll() is not None, every=0)
        time.sleep(rng.uniform(0, delay))
        assert process.poll() is None, "the run ended before it could be killed"
        os.killpg(process.pid, signal.SIGKILL)

    saved = checkpoint_steps(local)
    assert last_logged_step(local) - saved <= round_steps, "more than one round was lost"
    if (local / "checkpoints" / str(saved)).exists():
        shutil.copytree(local / "checkpoints" / str(saved), folder / "first")

    result = train(folder, path, "--resume", run.info.run_id)
    assert result["steps"] == spec.total_steps
    assert [run.info.status for run in recorded.runs(name)] == ["FINISHED"]
    assert recorded.versions(name) == [1]

    resumed = final_state(result, folder)
    # Offline there are no open episodes to lose, so the comparison is with a run that never stopped.
    expected = state_after_resuming(spec, folder / ("unbroken" if offline else "first"), folder)
    np.testing.assert_equal(resumed, expected)
    return saved


def main(kills, seed=0):
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as root:
        for variable in ("MLFLOW_TRACKING_URI", "PREFECT_API_URL", "PREFECT_HOME"):
            os.environ.pop(variable, None)
        os.environ["POLICYLINE_HOME"] = f"{root}/home"
        for index, moment in zip(range(kills), itertools.cycle(MOMENTS)):
            folder, offline = Path(root, str(index)), index % 2 == 1
            folder.mkdir()
            saved = kill_and_resume(folder, moment, offline, rng)
            print(f"ok: {'offline' if offline else 'online'}, killed at {moment}, resumed from step {saved}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
