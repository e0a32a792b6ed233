"""RLlib's logs: batches of the old stack, and the episodes and columns of the new one."""

import base64
import io
import zlib
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from gymnasium import spaces

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.offline.config import DataConfig
from policyline.rllib_core.offline.episodes import Columns, concatenate
from policyline.rllib_core.offline.names import may_be_used
from policyline.rllib_core.offline.readers.packed import PREFIX, plain_array, unpack
from policyline.rllib_core.offline.sheet import Sheet, Traits, decoding, python_columns

BATCH_TYPES = ("SampleBatch", "MultiAgentBatch")
EXTRAS = (
    "t",
    "agent_index",
    "agent_id",
    "module_id",
    "weights_seq_no",
    "action_dist_inputs",
    "type",
    "count",
)
EXTRAS_IN_PARQUET = (*EXTRAS, "policy_batches", "item")

Fragment = tuple[int, Columns, Traits]


def tidy(sheet: Sheet, config: DataConfig) -> Sheet:
    """Gives rows in RLlib's layout one episode for each agent, a `step` and unpacked columns."""
    columns, traits = sheet.columns, sheet.traits
    if not traits.rllib and "eps_id" not in columns and "new_obs" not in columns:
        return sheet
    traits.rllib = True
    traits.normalized |= "weights_seq_no" in columns or "module_id" in columns
    if "t" in columns and "step" not in columns and config.columns.get("step") != "t":
        columns["step"] = columns.pop("t")
    if "module_id" in columns:
        modules = pa.array(columns["module_id"]).cast(pa.string())
        traits.policies = set(modules.drop_null().unique().to_pylist())
        if config.policy is not None and traits.policies:
            sheet.keep(pc.equal(modules, config.policy).fill_null(False).to_numpy(zero_copy_only=False))
    for name in ("agent_index", "agent_id"):
        if name in columns and "eps_id" in columns:
            agents, ids = (pa.array(columns[key]).cast(pa.string()) for key in (name, "eps_id"))
            alone = pc.is_in(agents.fill_null(""), pa.array(["", "0"]))
            columns["eps_id"] = pc.if_else(alone, ids, pc.binary_join_element_wise(ids, agents, "/"))
    for name, cells in list(columns.items()):
        if len(cells) and isinstance(cells, pa.Array) and _is_packed(cells[0].as_py()):
            values = []
            for row, text in zip(sheet.rows, columns.pop(name).to_pylist(), strict=True):
                with decoding(f"{sheet.file}, row {row}, {name}"):
                    values.append(unpack(text))
            with decoding(f"{sheet.file}, {name}"):
                columns |= python_columns(name, values)
    return sheet


def _is_packed(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(PREFIX)


def batch_sheets(file: str, records: Iterable[tuple[int, Any]], config: DataConfig) -> Iterator[Sheet]:
    """Numbered records that each hold a batch of steps."""

    def fragments() -> Iterator[Fragment]:
        for row, record in records:
            with decoding(f"{file}, row {row}"):
                multi = record["type"] == "MultiAgentBatch"
                for policy, batch in (record["policy_batches"] if multi else {"": record}).items():
                    if batch is not None:
                        yield row, _batch_columns(batch, policy, config), Traits(rllib=True)

    return _sheets(file, fragments())


def _batch_columns(batch: dict[str, Any], policy: str, config: DataConfig) -> Columns:
    columns: Columns = {}
    for name, value in batch.items():
        if value is not None and name not in ("type", "count") and (name in EXTRAS or may_be_used(name, config)):
            columns |= python_columns(name, unpack(value) if _is_packed(value) else value)
    if policy:
        columns["module_id"] = np.full(len(columns["rewards"]), policy)
    return columns


def episode_sheets(file: str, items: Iterable[tuple[int, bytes]]) -> Iterator[Sheet]:
    """Numbered msgpack records that each hold a stretch of one episode."""

    def fragments() -> Iterator[Fragment]:
        stated, traits = None, Traits()
        for row, item in items:
            with decoding(f"{file}, row {row}"):
                chunk = msgpack.unpackb(item, object_hook=_decode_array, strict_map_key=False)
                if (both := (chunk["_observation_space"], chunk["_action_space"])) != stated:
                    stated = both
                    traits = Traits(_space(both[0]), _space(both[1]), rllib=True, normalized=True)
                if chunk["t"] > chunk["t_started"]:
                    yield row, _episode_columns(chunk, traits), traits

    return _sheets(file, fragments())


def _decode_array(value: dict) -> Any:
    if b"nd" not in value:
        return value
    code = "O" if value.get(b"kind") in (b"O", "O") else value[b"type"]
    values = plain_array(value[b"data"], code, value.get(b"shape", ()))
    return values if value[b"nd"] else values.item()


def _episode_columns(chunk: dict[str, Any], traits: Traits) -> Columns:
    def series(name: str, buffer: dict[str, Any], space: spaces.Space | None = None) -> Columns:
        data = buffer["data"]
        data = _tuples(data, space) if buffer["finalized"] else [_tuples(entry, space) for entry in data]
        # The first entries repeat the end of the stretch before.
        return {key: values[buffer["lookback"] :] for key, values in python_columns(name, data).items()}

    columns = series("rewards", chunk["rewards"]) | series("actions", chunk["actions"], traits.action_space)
    for name, values in series("obs", chunk["observations"], traits.observation_space).items():
        columns[name], columns[f"new_{name}"] = values[:-1], values[1:]
    for name, buffer in (chunk["extra_model_outputs"] or {}).items():
        if name in ("action_logp", "action_dist_inputs"):
            columns |= series(name, buffer)
    count = len(columns["rewards"])
    last = np.arange(count) == count - 1
    columns["step"] = chunk["t_started"] + np.arange(count)
    columns["eps_id"] = np.full(count, str(chunk["id_"]))
    columns["terminateds"] = last & bool(chunk["is_terminated"])
    columns["truncateds"] = last & bool(chunk["is_truncated"])
    if chunk["module_id"] is not None:
        columns["module_id"] = np.full(count, str(chunk["module_id"]))
    return columns


def _tuples(value: Any, space: spaces.Space | None) -> Any:
    """Restores the tuples that msgpack wrote as lists."""
    if isinstance(space, spaces.Tuple):
        return tuple(_tuples(member, inner) for member, inner in zip(value, space.spaces, strict=True))
    if isinstance(space, spaces.Dict):
        return {key: _tuples(value[key], inner) for key, inner in space.spaces.items()}
    return value


def _space(data: dict[str, Any] | None) -> Any:
    def array(text: str) -> np.ndarray:
        packed = zlib.decompressobj().decompress(base64.b64decode(text), 1 << 26)
        return np.load(io.BytesIO(packed), allow_pickle=False)

    match data and data["space"], data or {}:
        case None, _:
            return None
        case "box", box:
            return spaces.Box(array(box["low"]), array(box["high"]), dtype=np.dtype(box["dtype"]).type)
        case "discrete", discrete:
            return spaces.Discrete(discrete["n"], start=discrete.get("start", 0))
        case "multi-discrete", multi:
            return spaces.MultiDiscrete(array(multi["nvec"]))
        case "multi-binary", binary:
            return spaces.MultiBinary(binary["n"])
        case "tuple", group:
            return spaces.Tuple([_space(member) for member in group["spaces"]])
        case "dict", group:
            return spaces.Dict({key: _space(member) for key, member in group["spaces"].items()})
        case kind, _:
            raise ValueError(f"policies cannot take a {kind} space")


def _sheets(file: str, fragments: Iterable[Fragment]) -> Iterator[Sheet]:
    """Joins neighbouring fragments of one layout: a fragment can be as short as one step."""

    def layout(fragment: Fragment) -> tuple[Traits, dict[str, tuple[int, ...]]]:
        return fragment[2], {name: values.shape[1:] for name, values in fragment[1].items()}

    for (traits, _), group in groupby(fragments, layout):
        rows, parts = [], []
        for row, columns, _ in group:
            lengths = {values.shape[:1] for values in columns.values()}
            if len(lengths) != 1 or () in lengths:
                raise InputError(f"{file}, row {row}: the record's columns are not lists of one length")
            rows.append(np.full(lengths.pop(), row))
            parts.append(columns)
        yield Sheet(file, dict(concatenate(parts)), np.concatenate(rows), Traits(**vars(traits)))
