"""Updates/s of d3rlpy on random logs: `d3rlpy_updates.py KIND THREADS`."""

import json
import sys
import time

import d3rlpy
import numpy as np
import torch

kind, rows, updates = sys.argv[1], 100_000, 600
torch.set_num_threads(int(sys.argv[2]))
rng = np.random.default_rng(0)
actions = rng.uniform(-1, 1, (rows, 1)).astype("f") if kind == "iql" else rng.integers(2, size=rows)
logs = d3rlpy.dataset.MDPDataset(
    rng.standard_normal((rows, 4), "f"), actions, rng.random(rows), np.arange(rows) % 100 == 99
)
mlp = d3rlpy.models.VectorEncoderFactory([64, 64])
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
    2 * updates,
    updates,
    logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
    show_progress=False,
    epoch_callback=lambda *_: marks.append(time.perf_counter()),
)
print("\n" + json.dumps({"updates_per_second": updates / (marks[1] - marks[0])}))
