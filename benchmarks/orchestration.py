"""What Prefect and MLflow cost: one workload through the command and the flow, beside the bare `Trainer`.

A machine's speed drifts by more than that between runs. So all three are started, and take turns a second at a time.
"""

import os
import select
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import median

import psutil
from launch import POLICYLINE, spec_file
from samples import in_turns, spread, table
from workloads import WORKLOADS

from policyline.rllib_core.training.callbacks import Callbacks

STEPS = 512_000  # About as many as a round of the default length takes.
SPEC = WORKLOADS["A"].spec | {"total_steps": STEPS, "round": {"seconds": 600}, "callbacks": ["orchestration:Marks"]}
TURN_SECONDS = 1.0
BARE = "`Trainer`, with neither"
COMMANDS = {
    BARE: [sys.executable, __file__, "library"],
    "`policyline train`": [POLICYLINE, "train"],
    "`policyline.flows.train`": [sys.executable, __file__, "flow"],
}


class Marks(Callbacks):
    """Between its two marks lie one checkpoint, the start of a round's tasks, and the round."""

    def on_start(self, steps):
        os.write(int(os.environ["MARKS"]), b".")

    on_round_end = on_start


class Contender:
    """A run that has reached its first mark. With its servers, it stands still except during a turn."""

    def __init__(self, command, home):
        self.marks, theirs = os.pipe()
        environment = os.environ | {"POLICYLINE_HOME": str(home), "MARKS": str(theirs)}
        arguments = [*command, spec_file(SPEC, home)]
        self.process = psutil.Popen(arguments, env=environment, pass_fds=[theirs], stdout=subprocess.DEVNULL)
        os.close(theirs)
        self.seconds, self.finished = 0.0, False
        os.read(self.marks, 1)
        self.family = [self.process, *self.process.children(recursive=True)]
        self._all(psutil.Process.suspend)

    def take_turn(self):
        began = time.perf_counter()
        self._all(psutil.Process.resume)
        self.finished = bool(select.select([self.marks], [], [], TURN_SECONDS)[0])
        self._all(psutil.Process.suspend)
        self.seconds += time.perf_counter() - began

    def close(self):
        self._all(psutil.Process.resume)
        if self.process.wait():
            sys.exit(f"{self.process.args} failed")
        os.close(self.marks)

    def _all(self, action):
        for process in self.family:
            with suppress(psutil.NoSuchProcess):
                action(process)


def _rates(scratch):
    with ExitStack() as stack:
        runs = {}
        for number, (who, command) in enumerate(COMMANDS.items()):
            # In one home, a run could stand still while it holds a database that another needs.
            runs[who] = Contender(command, scratch / f"orchestration-{number}")
            stack.callback(runs[who].close)
        while going := [run for run in runs.values() if not run.finished]:
            for run in going:
                run.take_turn()
    return {who: STEPS / run.seconds for who, run in runs.items()}


def measure(scratch, passes):
    return {who: own["rate"] for who, own in in_turns(passes, {"rate": lambda: _rates(scratch)}).items()}


def render(results):
    def cost(rates):
        shares = [1 - rate / bare for rate, bare in zip(rates, results[BARE], strict=True)]
        return f"{median(shares):.1%} ({min(shares):.1%} to {max(shares):.1%})"

    rows = [[who, spread(own), "" if who == BARE else cost(own)] for who, own in results.items()]
    return table(["Workload A through", "Steps/s", "Cost"], rows)


def _flow(path):
    from policyline import flows

    flows.train(path)


def _library(path):
    from policyline.rllib_core import Trainer, load_spec

    with Trainer(load_spec(path), path.parent / "cache") as trainer:
        trainer.run()


if __name__ == "__main__":
    {"flow": _flow, "library": _library}[sys.argv[1]](Path(sys.argv[2]))
