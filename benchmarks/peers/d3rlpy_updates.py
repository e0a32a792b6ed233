"""Seconds for an update of d3rlpy on random logs, at the better of one thread and all.

`d3rlpy_updates.py CORES CASES_JSON`
"""

import json
import sys
import time

import d3rlpy
import numpy as np
import torch

ROWS, UPDATES = 100_000, 200


def seconds(kind, width, threads):
    torch.set_num_threads(threads)
    rng = np.random.default_rng(0)
    actions = rng.uniform(-1, 1, (ROWS, 1)).astype("f") if kind == "iql" else rng.integers(2, size=ROWS)
    logs = d3rlpy.dataset.MDPDataset(
        rng.standard_normal((ROWS, 4), "f"), actions, rng.random(ROWS), np.arange(ROWS) % 100 == 99
    )
    mlp = d3rlpy.models.VectorEncoderFactory([width, width])
    config = {
        "bc": d3rlpy.algos.DiscreteBCConfig(batch_size=256, encoder_factory=mlp),
        "cql": d3rlpy.algos.DiscreteCQLConfig(batch_size=256, encoder_factory=mlp),
        "iql": d3rlpy.algos.IQLConfig(
            batch_size=256, actor_encoder_factory=mlp, critic_encoder_factory=mlp, value_encoder_factory=mlp
        ),
    }[kind]
    marks = []
    config.create().fit(
        logs,
        2 * UPDATES,
        UPDATES,
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
        show_progress=False,
        epoch_callback=lambda *_: marks.append(time.perf_counter()),
    )
    return (marks[1] - marks[0]) / UPDATES


counts = {1, int(sys.argv[1])}
cases = json.loads(sys.argv[2])
print("\n" + json.dumps({f"{kind} {width}": min(seconds(kind, width, n) for n in counts) for kind, width in cases}))
