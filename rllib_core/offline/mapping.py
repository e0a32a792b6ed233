"""Puts a file's rows under the names of the log schema."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.offline import cells
from policyline.rllib_core.offline.action_units import to_env_units
from policyline.rllib_core.offline.config import DataConfig
from policyline.rllib_core.offline.episodes import Columns
from policyline.rllib_core.offline.files import Source
from policyline.rllib_core.offline.names import Plan, folded, plan
from policyline.rllib_core.offline.readers.any_format import read_sheets
from policyline.rllib_core.offline.sheet import Sheet, Traits
from policyline.rllib_core.policy.spaces import Categories, leaves


@dataclass
class Piece:
    """Rows of one file in the log schema, with `row` numbers, not yet sorted or checked. Text is bytes."""

    file: str
    columns: Columns
    traits: Traits


def under(root: str, names: Mapping[str, object]) -> list[str]:
    """The names that are `root` or one of its members."""
    return [name for name in names if name.partition(".")[0] == root]


def read_pieces(
    source: Source, config: DataConfig, observation: spaces.Space | None, action: spaces.Space | None
) -> Iterator[Piece]:
    """The rows of one file. A space that is given overrules the file's own."""
    for sheet in read_sheets(source, config):
        traits = sheet.traits
        traits.observation_space = traits.observation_space if observation is None else observation
        traits.action_space = traits.action_space if action is None else action
        yield Piece(sheet.file, _map(sheet, config) if len(sheet.rows) else {}, traits)


def _map(sheet: Sheet, config: DataConfig) -> Columns:
    sources, traits = _checked_plan(sheet, config), sheet.traits
    single = {name: source for name, source in sources.items() if isinstance(source, str)}
    columns = {"row": sheet.rows, "reward": cells.as_scalars(sheet, single["reward"], config.decimal)}
    columns |= _nested(sheet, sources, "obs", _text_leaves(traits.observation_space, "obs"), config)
    columns |= _nested(sheet, sources, "action", _text_leaves(traits.action_space, "action"), config)
    if "action_logp" in single:
        columns["action_logp"] = cells.as_scalars(sheet, single["action_logp"], config.decimal)
    elif "action_prob" in single:
        probability = cells.as_scalars(sheet, single["action_prob"], config.decimal).astype(np.float64)
        with np.errstate(divide="ignore"):
            columns["action_logp"] = np.log(np.maximum(probability, 0))
    if config.action_units is not None:
        traits.normalized = config.action_units == "normalized"
    if traits.normalized:
        has_inputs = "action_dist_inputs" in sheet.columns
        inputs = cells.as_numbers(sheet, "action_dist_inputs", config.decimal) if has_inputs else None
        logged = "action_logp" in columns
        to_env_units(columns, traits.action_space, inputs)
        traits.logp_lost = logged and "action_logp" not in columns
    if config.one_step:
        return columns | {
            "terminated": np.ones(len(sheet.rows), bool),
            "truncated": np.zeros(len(sheet.rows), bool),
        }

    is_text = {f"next_{name}": columns[name].dtype.kind == "S" for name in under("obs", columns)}
    columns |= _nested(sheet, sources, "next_obs", is_text, config)
    if "episode_id" in single:
        ids = columns["episode_id"] = cells.as_text(sheet, single["episode_id"])
        if (blank := ids.view(np.uint8)[:: ids.itemsize] == 0).any():
            raise sheet.refuse(int(blank.argmax()), f"{single['episode_id']} is blank")
    if "step" in single:
        steps = cells.as_scalars(sheet, single["step"], config.decimal)
        if steps.dtype.kind == "f" and (bad := (steps != np.rint(steps)) | (np.abs(steps) > 2**53)).any():
            raise sheet.refuse(int(bad.argmax()), f"{single['step']} is not a whole number")
        columns["step"] = steps.astype(np.int64, copy=False)
    return columns | _end_flags(sheet, single, config)


def _checked_plan(sheet: Sheet, config: DataConfig) -> Plan:
    header = [*sheet.columns, *sheet.unread]
    listing = ", ".join(name[:40] for name in header[:30]) + (" …" if len(header) > 30 else "")
    try:
        sources = plan(sheet.columns, config)
    except InputError as error:
        raise InputError(f"{sheet.file}: {error}. The file has: {listing}") from error
    required = ("action", "reward") if config.one_step else ("obs", "action", "reward")
    if absent := [role for role in required if not under(role, sources)]:
        raise InputError(
            f"{sheet.file} has no column for {' or '.join(absent)}; name it in data.columns. The file has: {listing}"
        )
    if not config.one_step and not {"episode_id", "terminated", "truncated", "done"} & sources.keys():
        raise InputError(
            f"{sheet.file} has neither episode ids nor end flags. Name them in data.columns or, if each row "
            f"is a whole episode, set data.one_step to true. The file has: {listing}"
        )
    return sources


def _text_leaves(space: spaces.Space | None, root: str) -> dict[str, bool] | None:
    if space is None:
        return None
    return {leaf.name: isinstance(leaf.space, Categories) for leaf in leaves(space, root)}


def _nested(sheet: Sheet, sources: Plan, root: str, expected: dict[str, bool] | None, config: DataConfig) -> Columns:
    """The leaves under `root`. `expected` says which leaves there are and which are text, if known."""
    known = {folded(name): name for name in expected or {}}
    categories = set(map(folded, config.categories))

    def is_text(leaf: str, column: str) -> bool:
        if expected is not None and folded(leaf) in known:
            return expected[known[folded(leaf)]]
        return folded(column) in categories or cells.is_text(sheet, column)

    def read(leaf: str, column: str) -> Columns:
        text = is_text(leaf, column)
        values = cells.as_text(sheet, column) if text else cells.as_numbers(sheet, column, config.decimal)
        return {known.get(folded(leaf), leaf): values}

    columns: Columns = {}
    for name in under(root, sources):
        source = sources[name]
        if isinstance(source, str):
            columns |= read(name, source)
            continue
        # The members of next_obs take their names from the matching columns of obs.
        labels = sources.get(name.removeprefix("next_"), [])
        if isinstance(labels, str) or len(labels) != len(source):
            raise InputError(f"{sheet.file}: {name} must list as many columns as {name.removeprefix('next_')}")
        numbers = []
        for label, column in zip(labels, source, strict=True):
            member = f"{name}.{folded(label).replace('.', '_')}"
            if folded(member) in known if expected is not None else is_text(member, column):
                columns |= read(member, column)
            else:
                numbers.append(cells.as_numbers(sheet, column, config.decimal).reshape(len(sheet.rows), -1))
        if numbers:
            leaf = name if len(numbers) == len(source) else f"{name}.numbers"
            columns[known.get(folded(leaf), leaf)] = np.concatenate(numbers, axis=1)
    return columns


def _end_flags(sheet: Sheet, sources: dict[str, str], config: DataConfig) -> Columns:
    present = [name for name in ("terminated", "truncated", "done") if name in sources]
    flags = {name: cells.as_flags(sheet, sources[name], config.decimal) for name in present}
    sheet.traits.lone_done = present == ["done"]
    never = np.zeros(len(sheet.rows), bool)
    done = flags.get("done", never)
    terminated = flags.get("terminated", done & ~flags.get("truncated", never))
    return {"terminated": terminated, "truncated": flags.get("truncated", done & ~terminated)}
