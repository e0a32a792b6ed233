"""Trains a spec in a process of its own, and writes what the run left behind into `result.json` beside it."""

import json
import signal
import sys
import threading
from pathlib import Path

import psutil

from policyline.rllib_core.training.spec_file import load_spec
from policyline.rllib_core.training.trainer import Trainer


def where(worker):
    import ray

    return ray.get_runtime_context().get_node_id(), getattr(sys.modules.get("own_env"), "__file__", None)


if __name__ == "__main__":
    path = Path(sys.argv[1])
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Trainer(load_spec(path, sys.argv[2:])) as trainer:
        trainer.run()
        pool, group = trainer.pipeline.source, trainer.pipeline.learners
        result = {
            name: pool.ray.get([actor.__ray_call__.remote(where) for actor in actors])
            for name, actors in (("samplers", pool.actors.values()), ("learners", group.actors))
        }
        result["own_sigterm"] = signal.getsignal(signal.SIGTERM) is signal.default_int_handler
        processes = psutil.Process().children(recursive=True)
    running = psutil.wait_procs(processes, 30)[1]
    result["processes"] = [one.cmdline() for one in running if one.status() != psutil.STATUS_ZOMBIE]
    result["threads"] = [thread.name for thread in threading.enumerate()]
    result["updates"] = trainer.metrics.counts["total/updates"]
    (path.parent / "result.json").write_text(json.dumps(result))
