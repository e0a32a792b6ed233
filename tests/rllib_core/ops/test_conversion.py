import numpy as np
import torch

from policyline.rllib_core.ops.conversion import copy_tensors, to_arrays, to_tensors
from policyline.rllib_core.ops.seeding import seeded_torch, stream


def test_a_round_trip_changes_no_value():
    data = {"wide": np.array([16777217.0]), "long": np.array([2**31 + 5]), "pair": (np.arange(3)[::-1], [1, 2])}
    np.testing.assert_equal(to_arrays(to_tensors(data)), data)
    assert to_tensors({"text": "a", "nothing": None}) == {"text": "a", "nothing": None}
    assert to_arrays(torch.ones(1, dtype=torch.bfloat16)).tolist() == [1]


def test_copies_and_read_only_arrays_share_no_memory():
    fixed, live = np.zeros(2), torch.zeros(2)
    fixed.flags.writeable = False
    to_tensors(fixed).add_(1)
    copies = copy_tensors([live], "cpu")[0], to_arrays(live)
    live.add_(1)
    assert not fixed.any() and not copies[0].any() and not copies[1].any()


def test_a_stream_depends_on_its_seed_purpose_and_position_alone():
    keys = [(0, "a"), (1, "a"), (0, "b"), (0, "a", 0), (0, "a", 1)]
    assert len({stream(*key).random() for key in keys * 2}) == len(keys)


def test_seeding_torch_leaves_the_process_as_it_was():
    before, draws = torch.get_rng_state(), []
    for _ in range(2):
        with seeded_torch(3):
            draws.append(torch.rand(()))
    assert draws[0] == draws[1]
    assert torch.equal(torch.get_rng_state(), before)
    assert not torch.are_deterministic_algorithms_enabled()
