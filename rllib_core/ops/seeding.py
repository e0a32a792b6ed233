"""Random streams that depend on a seed and a position alone, so that counters are all a resume needs."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

_JUMP = 0x9E3779B97F4A7C15F39CC0605CEDC835
"""The distance of PCG64's `jumped`: the golden ratio of its period, so that no two multiples lie close."""


def stream(seed: int, purpose: str, *position: int) -> np.random.Generator:
    """A generator that is independent of those for any other purpose or position."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), *position)))


class Streams:
    """One purpose's generator for each iteration, without the cost of seeding a new `stream`.

    `at` moves and gives the same generator each time.
    """

    def __init__(self, seed: int, purpose: str) -> None:
        self._generator = stream(seed, purpose)
        self._start = self._generator.bit_generator.state

    def at(self, iteration: int) -> np.random.Generator:
        bits: Any = self._generator.bit_generator
        bits.state = self._start
        bits.advance(iteration * _JUMP % 2**128)
        return self._generator


@contextmanager
def seeded_torch(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seeds torch's global generators for the block, and leaves the process as it found it."""
    generators = [torch.default_generator]
    if device is not None and device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index or 0])
    states = [generator.get_state() for generator in generators]
    try:
        for generator in generators:
            generator.manual_seed(seed)
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
