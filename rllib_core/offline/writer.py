"""Writes episodes as Parquet that records its own spaces."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from gymnasium import spaces

from policyline.rllib_core.offline.files import locate, reaching
from policyline.rllib_core.offline.readers.parquet import FORMAT_VERSION, METADATA_KEY
from policyline.rllib_core.policy.spaces import Categories, Leaf, leaves, space_to_json

ROW_GROUP_BYTES = 64 << 20


def write_episodes(
    columns: Mapping[str, np.ndarray],
    folder: str | Path,
    observation_space: spaces.Space,
    action_space: spaces.Space,
    deterministic: bool = False,
) -> str:
    """Adds one file of whole episodes to `folder`, a path or a URL, and returns the file's name.

    `columns` follows the log schema; `action_logp` is optional. Numbered episode ids get a digest of the
    content as a prefix, so that recordings can share a folder and a retry replaces its own file.
    """
    parts = leaves(observation_space, "obs") + leaves(action_space, "action")
    parts += leaves(observation_space, "next_obs")
    dtypes = {"step": "int64", "reward": "float32", "terminated": "bool", "truncated": "bool"}
    dtypes |= {"action_logp": "float32"} if "action_logp" in columns else {}
    dtypes |= {leaf.name: leaf.dtype.name for leaf in parts}
    arrays = {name: np.ascontiguousarray(columns[name], dtype) for name, dtype in dtypes.items()}
    ids = np.asarray(columns["episode_id"])
    digest = hashlib.sha256(ids.astype(str).tobytes() if ids.dtype == object else ids.tobytes())
    for values in arrays.values():
        digest.update(values.data)
    stem = digest.hexdigest()[:12]

    names = pa.array(ids).cast(pa.string())
    fields = {"episode_id": pc.binary_join_element_wise(stem, names, "-") if ids.dtype.kind in "iu" else names}
    by_name = {leaf.name: leaf for leaf in parts}
    fields |= {name: _to_arrow(values, by_name.get(name)) for name, values in arrays.items()}
    recorded = {
        "format_version": FORMAT_VERSION,
        "observation_space": space_to_json(observation_space),
        "action_space": space_to_json(action_space),
        "deterministic": bool(deterministic),
    }
    table = pa.table(fields, metadata={METADATA_KEY: json.dumps(recorded)})

    with reaching(str(folder)):
        system, root = locate(str(folder))
        system.makedirs(root, exist_ok=True)
        # Readers skip names that start with a dot, so they never meet half a file.
        partial, final = f"{root}/.episodes-{stem}", f"{root}/episodes-{stem}.parquet"
        with system.open(partial, "wb") as file:
            group = max(1, len(table) * ROW_GROUP_BYTES // max(table.nbytes, 1))
            pq.write_table(table, file, row_group_size=group, use_dictionary=["episode_id", "step"])
        system.mv(partial, final)
    return f"{str(folder).rstrip('/')}/episodes-{stem}.parquet"


def _to_arrow(values: np.ndarray, leaf: Leaf | None) -> pa.Array:
    if leaf is None:
        return pa.array(values)
    if isinstance(leaf.space, Categories):
        return pa.array(leaf.space.labels).take(values)
    flat = pa.array(values.reshape(-1))
    return pa.FixedSizeListArray.from_arrays(flat, leaf.size) if leaf.shape else flat
