"""Updates on logged data through `policyline train`, beside d3rlpy's."""

import json
import os

from launch import run_peer, train
from logs import written
from samples import OURS, comparison, in_turns

CASES = {("bc", 64): 8000, ("cql", 64): 5000, ("iql", 64): 3000, ("iql", 256): 800}
"""The updates to time, by algorithm and by the width of the two hidden layers."""


def _case(kind, width):
    return f"One {kind.upper()} update, {width}-{width}"


def measure(scratch, passes):
    def ours(kind, width):
        data = {"path": str(written(scratch, "RLlib", 100_000, continuous=kind == "iql")), "held_out": 0}
        spec = {"data": data, "algorithm": kind, "network": {"hidden": [width] * 2}, "total_steps": CASES[kind, width]}
        return (
            1 / train(spec | {"name": f"{kind}-{width}", "resources": {"mode": "compiled"}}, scratch / "home")["rate"]
        )

    def d3rlpy():
        found = run_peer("d3rlpy_updates", os.cpu_count(), json.dumps(list(CASES)))
        return {_case(kind, width): found[f"{kind} {width}"] for kind, width in CASES}

    every = lambda: {_case(kind, width): ours(kind, width) for kind, width in CASES}  # noqa: E731
    return in_turns(passes, {OURS: every, "d3rlpy": d3rlpy})


render = comparison
