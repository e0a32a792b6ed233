"""A log as partitions of whole, checked episodes."""

import hashlib
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing
from dataclasses import astuple, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from gymnasium import spaces

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.offline.assembly import Assembly, Tally
from policyline.rllib_core.offline.config import DataConfig
from policyline.rllib_core.offline.engines import Engine, choose_engine
from policyline.rllib_core.offline.episodes import Episodes
from policyline.rllib_core.offline.files import Source, find_files
from policyline.rllib_core.offline.keys import mix, with_keys
from policyline.rllib_core.offline.mapping import Piece, read_pieces
from policyline.rllib_core.offline.problems import Findings, Problem
from policyline.rllib_core.offline.reuse import reused
from policyline.rllib_core.offline.staging import Runs, load_columns, save_columns, scratch_folder
from policyline.rllib_core.offline.survey import Layout, Survey
from policyline.rllib_core.policy.spaces import leaves, space_from_json, space_to_json

PARTITION_BYTES = 128 << 20
ERRORS_SHOWN = 5

T = TypeVar("T")


@dataclass(frozen=True)
class Partition:
    """Episodes in memory or on disk, of which those marked `chosen` belong to the dataset."""

    stored: Episodes | Path
    keys: np.ndarray
    lengths: np.ndarray
    chosen: np.ndarray

    def read(self) -> Episodes:
        if isinstance(self.stored, Episodes):
            return self.stored.select(self.chosen)
        columns = load_columns(self.stored)
        offsets = np.append(0, np.cumsum(self.lengths))
        return Episodes(columns, columns.pop("episode_id"), self.keys, offsets).select(self.chosen)


@dataclass(frozen=True)
class Dataset:
    """Usable episodes, in an order and in partitions that depend only on what the log says."""

    observation_space: spaces.Space
    action_space: spaces.Space
    has_logp: bool
    deterministic: bool
    problems: list[Problem]
    files: list[str]
    tally: Tally
    engine: Engine
    parts: list[Partition]
    scratch: Any  # keeps the staging folder alive

    @property
    def partitions(self) -> int:
        return len(self.parts)

    @cached_property
    def rows(self) -> int:
        return sum(int(part.lengths[part.chosen].sum()) for part in self.parts)

    @cached_property
    def episodes(self) -> int:
        return sum(int(part.chosen.sum()) for part in self.parts)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the episodes, which does not depend on the files that held them."""
        digests: dict[str, Any] = {}
        for episodes in map(Partition.read, self.parts):
            for name, values in (episodes.columns | {"key": episodes.keys}).items():
                digests.setdefault(name, hashlib.sha256(name.encode())).update(np.ascontiguousarray(values))
        return hashlib.sha256(b"".join(digests[name].digest() for name in sorted(digests))).hexdigest()[:16]

    def read(self, index: int) -> Episodes:
        return self.parts[index].read()

    def map(self, function: Callable[[Episodes], T]) -> list[T]:
        """`function` of each partition, in order. Under Ray it and its results must be picklable."""
        job = partial(_apply, function, self.parts)
        return list(self.engine.stream(job, self.partitions, evaluating=True))

    def engine_running(self) -> AbstractContextManager[Any]:
        """Keeps Ray up between calls of `map`, if it is the engine."""
        return self.engine.running()

    def split(self, share: float) -> tuple["Dataset", "Dataset"]:
        """The episodes to train on, and about `share` of them held out. Either side may be empty.

        An episode's side depends on its key alone, so it stays there as files come and go.
        """

        def side(held_out: bool) -> Dataset:
            parts = [
                replace(part, chosen=part.chosen & ((mix(part.keys) / 2.0**64 < share) == held_out))
                for part in self.parts
            ]
            return replace(self, parts=[part for part in parts if part.chosen.any()])

        return side(False), side(True)


def _apply(function: Callable[[Episodes], T], parts: list[Partition], index: int) -> Iterator[T]:
    yield function(parts[index].read())


def open_dataset(
    config: DataConfig,
    observation_space: spaces.Space | None = None,
    action_space: spaces.Space | None = None,
) -> Dataset:
    """Reads and checks a log. Spaces come from the arguments, `config`, the files or the values, in turn."""
    sides = _known_spaces(config, observation_space, action_space)
    key = repr([config.model_dump_json(), *(None if side is None else space_to_json(side) for side in sides)])
    dataset = reused(key, partial(fingerprint, config), partial(scan, config, *sides))
    errors = [problem for problem in dataset.problems if problem.severity == "error"]
    if errors and (config.bad_episodes == "refuse" or not dataset.episodes):
        count = dataset.tally.episodes - dataset.episodes
        advice = "; set data.bad_episodes to drop to leave them out" if dataset.episodes else ""
        listing = "".join(f"\n  {problem}" for problem in errors[:ERRORS_SHOWN])
        raise InputError(
            f"{count:,} of {dataset.tally.episodes:,} episodes have errors{advice}. "
            f"`policyline inspect` lists them, starting with:{listing}"
        )
    return dataset


def fingerprint(config: DataConfig) -> str:
    """A digest of a log's files, without parsing them: enough to tell whether there is new data."""
    stamps = "".join(source.stamp() for source in find_files(config.path)[0])
    return hashlib.sha256(stamps.encode()).hexdigest()[:16]


def scan(config: DataConfig, observation: spaces.Space | None, action: spaces.Space | None) -> Dataset:
    """The episodes without errors, and every problem. Only a log that cannot be read at all is refused."""
    observation, action = _known_spaces(config, observation, action)
    sources, others = find_files(config.path)
    findings, tally, parts = Findings(), Tally(), []
    for name in others:
        findings.warn("file_ignored", "not read, since it is not named like a log", name)
    engine = choose_engine(config, sum(source.size for source in sources))
    scratch = scratch_folder(config.staging)
    survey, runs = Survey(config, findings), Runs(Path(scratch.name))

    with engine.running():
        pieces: Any = engine.stream(partial(_read, sources, config, observation, action), len(sources))
        with closing(pieces):
            for rows in with_keys(survey.watch(pieces), config.one_step):
                runs.add(rows)
        layout = survey.layout()
        if runs.saved or engine.name == "ray":
            runs.spill()
        count = -(-survey.rows * _row_bytes(layout) // PARTITION_BYTES)
        for part, found, counted in engine.stream(partial(_assemble, runs, layout, count), count):
            findings.merge(found)
            tally = Tally(*(ours + theirs for ours, theirs in zip(astuple(tally), astuple(counted), strict=True)))
            parts += [part] if len(part.keys) else []
    for folder in runs.saved:
        shutil.rmtree(folder)

    if dropped := tally.episodes - sum(len(part.keys) for part in parts):
        lost = tally.rows - sum(int(part.lengths.sum()) for part in parts)
        findings.warn("unusable", f"errors leave {dropped:,} episodes ({lost:,} rows) unusable")
    return Dataset(
        observation_space=layout.observation_space,
        action_space=layout.action_space,
        has_logp=layout.has_logp,
        deterministic=layout.deterministic,
        problems=findings.problems(),
        files=layout.files,
        tally=tally,
        engine=engine,
        parts=parts,
        scratch=scratch,
    )


def _known_spaces(
    config: DataConfig, observation: spaces.Space | None, action: spaces.Space | None
) -> tuple[spaces.Space | None, spaces.Space | None]:
    return (
        _stated_space(config, "observation_space") if observation is None else observation,
        _stated_space(config, "action_space") if action is None else action,
    )


def _stated_space(config: DataConfig, setting: str) -> spaces.Space | None:
    stated = getattr(config, setting)
    try:
        return None if stated is None else space_from_json(stated)
    except KeyError as error:
        raise InputError(f"data.{setting} needs {error}") from error
    except (ValueError, TypeError, AttributeError, AssertionError) as error:
        raise InputError(f"data.{setting}: {error}") from error


def _row_bytes(layout: Layout) -> int:
    parts = 2 * leaves(layout.observation_space, "obs") + leaves(layout.action_space, "action")
    return 24 + sum(leaf.size * leaf.dtype.itemsize for leaf in parts)


def _read(
    sources: list[Source],
    config: DataConfig,
    observation: spaces.Space | None,
    action: spaces.Space | None,
    index: int,
) -> Iterator[Piece]:
    return read_pieces(sources[index], config, observation, action)


def _assemble(runs: Runs, layout: Layout, count: int, index: int) -> Iterator[tuple[Partition, Findings, Tally]]:
    rows = runs.gather(index, count)
    if not len(rows["key"]):
        return
    assembly = Assembly(rows, layout)
    episodes = assembly.episodes
    stored: Episodes | Path = episodes
    if runs.saved:
        stored = runs.folder / f"partition-{index}"
        save_columns(episodes.columns | {"episode_id": episodes.ids}, stored)
    part = Partition(stored, episodes.keys, episodes.lengths, np.ones(len(episodes), bool))
    yield part, assembly.findings, assembly.tally
