"""Commands that do almost nothing, so that their time is all start-up."""

import json
import shutil

from launch import HERE, command_seconds, run_peer
from samples import OURS, comparison, in_turns
from workloads import WORKLOADS

DEMO = ["train", HERE.parent / "examples/cartpole.yaml"]
ONE_ITERATION = "One iteration, with export and registration"


def measure(scratch, passes):
    home = scratch / "startup"
    commands = {
        "The same in an empty home": [*DEMO, "total_steps=200"],
        ONE_ITERATION: [*DEMO, "total_steps=200"],
        "`policyline export`": ["export", "models:/cartpole/1", "--out", home / "out"],
        "`policyline status`": ["status", "cartpole"],
        "`policyline --help`": ["--help"],
    }

    def ours():
        shutil.rmtree(home, ignore_errors=True)
        walls = {case: command_seconds(home, *own) for case, own in commands.items()}
        return {ONE_ITERATION: walls[ONE_ITERATION]} | walls

    def peer(name):
        spec = json.dumps(WORKLOADS["A"].spec | {"total_steps": 256})
        return lambda: {ONE_ITERATION: run_peer("sb3_training", name, spec)["wall"]}

    return in_turns(passes, {OURS: ours, "SB3": peer("SB3"), "SBX": peer("SBX")})


render = comparison
