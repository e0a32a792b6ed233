"""Steady-state training through `policyline train`, beside the peers.

The first pass runs every peer at one thread and on all cores. Later passes repeat policyline and the fastest.
"""

import json
import os
from collections import defaultdict
from statistics import median

from launch import HERE, run_peer, train
from limits import limits
from plots import ratio_bars
from samples import OURS, number, ratio, spread, table
from workloads import WORKLOADS

PEER_SECONDS = 3


def _speed(runs):
    return median(run["rate"] for run in runs)


def _compare(workload, home, passes):
    runs = defaultdict(list)
    # Starting RLlib is slow, and it is never the fastest where others compete, so it tries both counts in one run.
    rivals = [(peer, n) for peer in workload.peers for n in {os.cpu_count(), os.cpu_count() if peer == "RLlib" else 1}]
    for _ in range(passes):
        runs[OURS, 0].append(train(workload.spec, home))
        for peer, threads in rivals:
            script = "rllib_training" if peer == "RLlib" else "sb3_training"
            runs[peer, threads].append(run_peer(script, peer, json.dumps(workload.spec), threads, PEER_SECONDS))
        rivals = [max(rivals, key=lambda rival: _speed(runs[rival]))]
    ranked = sorted(runs.items(), key=lambda item: (len(item[1]), _speed(item[1])))
    return {who: {key: [run[key] for run in own] for key in ("rate", "megabytes")} for (who, _), own in ranked}


def measure(scratch, passes, *names):
    return {
        name: {
            **limits({"folder": str(HERE), **WORKLOADS[name].spec}),
            "runs": _compare(WORKLOADS[name], scratch / "home", passes),
        }
        for name in names or WORKLOADS
    }


def _contenders(result):
    """Ours, the peers, and the name of the fastest."""
    peers = {who: runs for who, runs in result["runs"].items() if who != OURS}
    return result["runs"][OURS], peers, max(peers, key=lambda who: median(peers[who]["rate"]))


def render(results):
    speeds, bounds = [], []
    for name in (name for name in WORKLOADS if name in results):
        ours, peers, fastest = _contenders(results[name])
        rate, env, floor = median(ours["rate"]), results[name]["env"], results[name]["floor"]
        rates = {who: runs["rate"] for who, runs in peers.items()}
        others = "; ".join(f"{who} {spread(own) if len(own) > 1 else number(*own)}" for who, own in rates.items())
        leads = [ratio(rate / median(rates[who])) if who in rates else "" for who in (fastest, "RLlib")]
        speeds.append([name, spread(ours["rate"]), others, *leads])
        own, theirs = median(ours["megabytes"]), median(peers[fastest]["megabytes"])
        memory = f"{number(own)} MB, {ratio(own / theirs)} {fastest}'s"
        bounds.append([name, WORKLOADS[name].description, number(env), f"{number(floor)} ({rate / floor:.0%})", memory])
    first = table(["Workload", "policyline, steps/s", "Peers", "Over the fastest", "Over RLlib"], speeds)
    header = ["Workload", "Envs × rollout; updates; network", "Env alone", "Floor (our share)", "Peak memory"]
    return f"{first}\n\n{table(header, bounds)}"


def plot(results):
    bars = {}
    for name in (name for name in WORKLOADS if name in results):
        ours, peers, fastest = _contenders(results[name])
        bars[f"{name} over {fastest}"] = [rate / median(peers[fastest]["rate"]) for rate in ours["rate"]]
    return ratio_bars(bars, "Steps a second, as a multiple of the fastest peer's (median and range)")
