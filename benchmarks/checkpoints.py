"""Saving and restoring DQN with a full replay, beside SB3's model and replay files."""

import json
import tempfile
from pathlib import Path

from launch import HERE, run_peer
from samples import OURS, comparison, in_turns, timed

from policyline.rllib_core import Trainer, parse_spec

REPLAYS = {
    "1,000,000 rows of CartPole": ("CartPole-v1", 1_000_000),
    "20,000 Atari-sized frames": ("envs:Frames-v0", 20_000),
}


def _times(name, scratch):
    env, rows = REPLAYS[name]
    algorithm = {"kind": "dqn", "capacity": rows, "learning_starts": 2 * rows, "rollout_length": 50}
    settings = {"name": "full", "folder": str(HERE), "env": {"id": env, "num_envs": rows // 2000}, "total_steps": rows}
    settings |= {"algorithm": algorithm, "network": {"hidden": [64, 64]}, "evaluation": {"validations": 0}}
    spec = parse_spec(settings | {"resources": {"mode": "eager", "env_processes": 0}})
    with tempfile.TemporaryDirectory(dir=scratch) as folder, Trainer(spec) as trainer, Trainer(spec) as fresh:
        trainer.run()
        fresh.start()
        save = timed(lambda: trainer.save(Path(folder)))
        return {f"Saving {name}": save, f"Restoring {name}": timed(lambda: fresh.restore(Path(folder)))}


def measure(scratch, passes):
    def sb3():
        found = run_peer("sb3_checkpoints", json.dumps(REPLAYS), scratch)
        return {case: found[case] for name in REPLAYS for case in (f"Saving {name}", f"Restoring {name}")}

    def ours():
        return {case: seconds for name in REPLAYS for case, seconds in _times(name, scratch).items()}

    return in_turns(passes, {OURS: ours, "SB3": sb3})


render = comparison
