import torch
from log_files import save, steps

from policyline.rllib_core.training.check import build_subjects
from policyline.rllib_core.training.sources import LogReader
from policyline.rllib_core.training.spec_file import parse_spec


def test_a_policy_with_memory_is_shown_every_row_of_a_long_episode_in_order(tmp_path):
    data = {"path": str(save(steps([100, 5]), tmp_path / "log.parquet")), "held_out": 0}
    algorithm = {"kind": "bc", "minibatch_size": 8, "updates": 2}
    network = {"hidden": [4], "memory": "gru", "sequence_length": 4}
    spec = parse_spec({"name": "long", "data": data, "algorithm": algorithm, "network": network})
    subjects = build_subjects(spec)
    reader, seen = LogReader(subjects.dataset, spec, subjects.algorithms["default"].policy), set()
    for iteration in range(60):
        rows = reader.sample(iteration, {}).rollouts["default"][0].rows()
        numbers = (4 * rows["reward"]).long()
        assert rows.rows == 16 and rows["first"][0]
        assert torch.all((numbers.diff() == 1) | rows["first"][1:])
        assert set(numbers[rows["first"]].tolist()) <= {*range(0, 100, 16), 100}
        seen |= set(numbers.tolist())
    assert seen == set(range(105))
