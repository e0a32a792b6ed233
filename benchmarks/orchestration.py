"""What Prefect and MLflow cost: one workload through the command and the flow, beside the bare `Trainer`."""

import json
import sys
import time
from pathlib import Path
from statistics import median

from launch import run_json, spec_file, train
from samples import in_turns, spread, table
from workloads import WORKLOADS

SPEC = WORKLOADS["A"].spec | {"total_steps": 460_800}  # Nearly one round of the default length.
BARE = "`Trainer`, with neither"


def measure(scratch, passes):
    home = scratch / "home"

    def through(interface):
        return run_json([sys.executable, __file__, interface, spec_file(SPEC, home)], POLICYLINE_HOME=str(home))

    contenders = {
        BARE: lambda: {"rate": through("library")["rate"]},
        "`policyline train`": lambda: {"rate": train(SPEC, home)["rate"]},
        "`policyline.flows.train`": lambda: {"rate": through("flow")["rate"]},
    }
    return in_turns(passes, contenders)["rate"]


def render(results):
    bare = median(results[BARE])
    rows = [[who, spread(own), "" if who == BARE else f"{1 - median(own) / bare:.1%}"] for who, own in results.items()]
    return table(["Workload A through", "Steps/s", "Cost"], rows)


def _flow(path):
    from policyline import flows

    result = flows.train(path)
    return result["steps"] / result["seconds"]["rounds"]


def _library(path):
    from policyline.rllib_core import Trainer, load_spec

    with Trainer(load_spec(path), path.parent / "cache") as trainer:
        trainer.start()
        began = time.perf_counter()
        trainer.run()
        return trainer.steps / (time.perf_counter() - began)


if __name__ == "__main__":
    print(json.dumps({"rate": {"flow": _flow, "library": _library}[sys.argv[1]](Path(sys.argv[2]))}))
