import json

import numpy as np
import pytest
import torch
from contract import SPACES, build
from gymnasium.spaces import Box, Dict, Discrete, Text
from torch import nn, tensor

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.policy.features import Features, Normalizer
from policyline.rllib_core.policy.memory import Memory
from policyline.rllib_core.policy.networks import ImageEncoder
from policyline.rllib_core.policy.spaces import flatten, leaves, nest, space_from_json, space_to_json


@pytest.mark.parametrize("name", SPACES)
def test_spaces_and_their_values_survive_a_round_trip(name):
    for space in SPACES[name]:
        assert space_from_json(json.loads(json.dumps(space_to_json(space), allow_nan=False))) == space
        parts = leaves(space, "obs")
        columns = flatten(parts, space.sample())
        np.testing.assert_equal(flatten(parts, nest(space, columns, "obs")), columns)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (Dict(a=Dict(note=Text(5))), r"obs\.a\.note is a Text"),
        (Dict({"a.b": Discrete(2), "a": Dict(b=Discrete(2))}), r"both called obs\.a\.b"),
        (Dict(), "empty"),
    ],
)
def test_unsupported_spaces_are_refused_by_key(space, message):
    with pytest.raises(InputError, match=message):
        leaves(space, "obs")


def test_categories_are_encoded_from_their_start():
    policy = build("ppo", "offset").policy
    assert policy.features({"obs": tensor([[5, 0], [6, -2]])})["obs"].tolist() == [[1, 0, 0, 0, 1], [0, 1, 1, 0, 0]]


@pytest.mark.parametrize(("shape", "seen"), [((9, 8), (1, 9, 8)), ((9, 8, 3), (3, 9, 8)), ((4, 9, 8), (4, 9, 8))])
def test_images_become_channels_first_in_zero_to_one(shape, seen):
    features = Features(leaves(Box(0, 255, shape, np.uint8), "obs"), True)
    torch.testing.assert_close(features({"obs": torch.full((2, *shape), 255).byte()})["obs"], torch.ones(2, *seen))


def test_running_moments_equal_those_of_all_rows():
    rows = 1000 + 50 * torch.randn(101, 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    normalizer = Normalizer((2,))
    for part in rows.split([1, 0, 30, 70]):
        normalizer.update(part, torch.ones(len(part), dtype=torch.bool))
    assert normalizer.count == 101
    torch.testing.assert_close((normalizer.variance, normalizer.mean), torch.var_mean(rows, 0, correction=0))


@pytest.mark.parametrize("kind", ["lstm", "gru"])
@torch.no_grad()
def test_a_memory_cell_computes_what_torchs_does(kind):
    memory, cell = Memory(kind, 3, 4), (nn.LSTMCell if kind == "lstm" else nn.GRUCell)(3, 4)
    cell.weight_ih, cell.bias_ih = memory.from_input.weight, memory.from_input.bias
    cell.weight_hh = memory.from_state.weight
    cell.bias_hh.copy_(torch.arange(16) // 4 == 1 if kind == "lstm" else memory.from_state.bias)
    x, state = torch.randn(5, 3), torch.randn(5, memory.state_size)
    expected = torch.cat(cell(x, state.split(4, 1)), 1) if kind == "lstm" else cell(x, state)
    torch.testing.assert_close(memory(x, state)[1], expected)


@pytest.mark.parametrize("kind", ["lstm", "gru"])
@torch.no_grad()
def test_stepping_unrolling_and_replaying_episodes_agree(kind):
    memory, x = Memory(kind, 3, 4), torch.randn(6, 2, 3)
    first = tensor([[1, 1], [0, 0], [0, 1], [1, 1], [0, 0], [0, 0]]).bool()
    state, outputs, before = torch.ones(2, memory.state_size), [], []
    for t in range(6):
        before.append(state * ~first[t, :, None])
        output, state = memory(x[t], before[-1])
        outputs.append(output)
    unrolled = memory.unroll(x.flatten(0, 1), torch.ones_like(state), first.flatten())
    torch.testing.assert_close(unrolled, torch.cat(outputs))
    replayed = memory.states(x.transpose(0, 1).flatten(0, 1), first.T.flatten())
    torch.testing.assert_close(replayed, torch.stack(before, 1).flatten(0, 1))


def test_the_first_convolution_gives_the_same_on_pixels_as_on_blocks():
    encoder, image = ImageEncoder((3, 38, 41), "float32"), torch.rand(2, 3, 38, 41)
    torch.testing.assert_close(encoder(image), encoder.layers(image[:, :, :36, :40]))
