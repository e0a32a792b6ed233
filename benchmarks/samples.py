"""Takes timings in turns, and writes them as medians with their range."""

import time
from collections import defaultdict
from statistics import median

OURS = "policyline"


def timed(call, least=0.0):
    """The seconds that a call takes: the mean of as many as fill `least` seconds."""
    began, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - began < least:
        call()
        calls += 1
    return (time.perf_counter() - began) / calls


def in_turns(passes, contenders):
    """Each contender gives `{case: seconds}`. The result is `{case: {contender: [seconds of each pass]}}`."""
    results = defaultdict(lambda: defaultdict(list))
    for _ in range(passes):
        for who, contender in contenders.items():
            for case, seconds in contender().items():
                results[case][who].append(seconds)
    return results


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def spread(values, unit=""):
    return f"{number(median(values))}{unit} ({number(min(values))}–{number(max(values))})"


def duration(seconds):
    scale, unit = (1e6, " µs") if median(seconds) < 1e-3 else (1e3, " ms") if median(seconds) < 1 else (1, " s")
    return spread([one * scale for one in seconds], unit)


def ratio(value):
    return f"{value:.2f}×" if value < 10 else f"{value:.0f}×"


def table(header, rows):
    return "\n".join("| " + " | ".join(cells) + " |" for cells in [header, ["---"] * len(header), *rows])


def comparison(results):
    """The table of `in_turns`. A ratio above 1 means that policyline is faster."""
    rows = []
    for case, times in results.items():
        peers = {who: seconds for who, seconds in times.items() if who != OURS}
        lead = ratio(min(map(median, peers.values())) / median(times[OURS])) if peers else ""
        rows.append([case, duration(times[OURS]), "; ".join(f"{who} {duration(s)}" for who, s in peers.items()), lead])
    return table(["Case", OURS, "Beside it", "Ratio"], rows)
