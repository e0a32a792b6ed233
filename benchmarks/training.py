"""Env steps/s of `policyline train` beside the peers, in interleaved runs on this machine.

The first pass runs every peer at one thread and at all cores. Later passes repeat policyline and the fastest peer.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from peer_venvs import run_json, run_peer
from workloads import WORKLOADS

PEER_SECONDS = 4


def train(spec, home):
    """Steps over the whole time in rounds: Prefect's tasks, metric logging and checkpoints included."""
    # The peers do not evaluate while they train.
    evaluation = {"validations": 0, "episodes": 2, "recorded_episodes": 0}
    path = home / "spec.yaml"
    path.write_text(json.dumps(spec | {"evaluation": evaluation, "export": {"clip": False}}))
    result = run_json(
        [Path(sys.executable).with_name("policyline"), "train", path, "--json"], POLICYLINE_HOME=str(home)
    )
    return result | {"steps_per_second": result["steps"] / result["seconds"]["rounds"]}


def ours(name, home):
    return train(WORKLOADS[name]["spec"] | {"name": f"workload-{name}"}, home)


def theirs(name, peer, threads):
    family, script = ("rllib", "rllib_ppo.py") if peer == "rllib" else ("sb3", "sb3_family.py")
    return run_peer(family, script, peer, json.dumps(WORKLOADS[name]["spec"]), threads, PEER_SECONDS)


def median(runs, key="steps_per_second"):
    return statistics.median(run[key] for run in runs)


def measure(name, home, passes, peers):
    runs = defaultdict(list)
    rivals = [(peer, threads) for peer in peers for threads in sorted({1, os.cpu_count()})]
    for _ in range(passes):
        runs["policyline", 0].append(ours(name, home))
        for rival in rivals:
            runs[rival].append(theirs(name, *rival))
        rivals = [max(rivals, key=lambda rival: median(runs[rival]))]
    best = {}
    for (who, _), own in sorted(runs.items(), key=lambda item: (len(item[1]), median(item[1]))):
        best[who] = own
    return best


def cell(runs):
    rates = [run["steps_per_second"] for run in runs]
    return f"{median(runs):,.0f}" + (f" ({min(rates):,.0f}–{max(rates):,.0f})" if len(runs) > 1 else "")


def row(name, results):
    own = results["policyline"]
    peers = {who: runs for who, runs in results.items() if who != "policyline"}
    fastest = max(peers.values(), key=median)
    cells = [name, cell(own), "; ".join(f"{who} {cell(runs)}" for who, runs in peers.items())]
    cells += [f"{median(own) / median(fastest):.2f}×"]
    cells += [f"{median(own) / median(peers['rllib']):.1f}×" if "rllib" in peers else ""]
    cells += [f"{median(own, 'peak_megabytes') / median(fastest, 'peak_megabytes'):.2f}×"]
    return "| " + " | ".join(cells) + " |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--passes", type=int, default=3)
    parser.add_argument("--without", nargs="*", default=[], help="peers to leave out")
    parser.add_argument("--home", type=Path, help="keeps the compile cache between calls")
    options = parser.parse_args()
    print("| Workload | policyline | Peers | Over the fastest | Over RLlib | Peak memory over the fastest's |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        home = options.home or Path(scratch)
        home.mkdir(exist_ok=True)
        for name in options.workloads:
            peers = [peer for peer in WORKLOADS[name]["peers"] if peer not in options.without]
            print(row(name, measure(name, home, options.passes, peers)), flush=True)


if __name__ == "__main__":
    main()
