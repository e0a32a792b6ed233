"""Which of a file's columns stands for each name of the log schema."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.offline.config import NESTED, SCALARS, DataConfig
from policyline.rllib_core.offline.files import natural_order

# Spellings that RLlib, Minari and D4RL use, and that can mean nothing else.
ALIASES = {
    "episode_id": ("eps_id", "episode"),
    "obs": ("observation", "observations"),
    "action": ("actions",),
    "reward": ("rewards",),
    "next_obs": ("new_obs", "next_observation", "next_observations"),
    "terminated": ("terminateds", "terminations", "terminals"),
    "truncated": ("truncateds", "truncations", "timeouts"),
    "done": ("dones",),
}

Plan = dict[str, str | list[str]]


@lru_cache(maxsize=4096)
def folded(name: str) -> str:
    """A column's name without the differences that people's headers do not mean."""
    # A hyphen in square brackets is a pattern's range.
    return re.sub(r"[\s-]+(?![^\[]*\])", "_", name.strip().lower())


def spellings(role: str, config: DataConfig) -> list[str]:
    """The folded names or patterns under which `role` is looked for."""
    given = config.columns.get(role, [role, *ALIASES.get(role, ())]) or []
    return [folded(name) for name in ([given] if isinstance(given, str) else given)]


def may_be_used(column: str, config: DataConfig) -> bool:
    """Whether a top-level column is worth decoding."""
    name = folded(column)
    wanted = [spelling for role in {*NESTED, *SCALARS, *config.columns} for spelling in spellings(role, config)]
    return any(name.startswith(s) or s.startswith(f"{name}.") or fnmatchcase(name, s) for s in wanted)


def plan(header: Iterable[str], config: DataConfig) -> Plan:
    """For each schema name that the file supplies, its column, or the columns that together make it up."""
    names: dict[str, list[str]] = {}
    for name in header:
        names.setdefault(folded(name), []).append(name)

    def one(spelling: str) -> str:
        if len(names[spelling]) > 1:
            raise InputError(f"the columns {' and '.join(map(repr, names[spelling]))} have the same name")
        return names[spelling][0]

    def matching(pattern: str) -> list[str]:
        found = [pattern] if pattern in names else [name for name in names if fnmatchcase(name, pattern)]
        return [one(name) for name in sorted(found, key=natural_order)]

    def look_up(role: str, spelling: str) -> Plan:
        if spelling in names:
            return {role: one(spelling)}
        if role in SCALARS:
            return {}
        if members := [one(name) for name in names if name.startswith(f"{spelling}.")]:
            return {f"{role}.{name.strip().split('.', spelling.count('.') + 1)[-1]}": name for name in members}
        vector = matching(spelling) or [
            one(name)
            for name in sorted(names, key=natural_order)
            if re.fullmatch(rf"{re.escape(spelling)}(_?\d+|\[\d+\])", name)
        ]
        return {role: vector} if vector else {}

    result: Plan = {}
    for role, given in config.columns.items():
        wanted = spellings(role, config)
        found = [look_up(role, name) if isinstance(given, str) else matching(name) for name in wanted]
        if absent := [name for name, match in zip(wanted, found, strict=True) if not match]:
            raise InputError(f"data.columns.{role} names {absent[0]!r}, which is not a column")
        if isinstance(given, list):
            result[role] = [column for match in found for column in match]
        elif given:
            result |= look_up(role, wanted[0])

    mapped = {role.partition(".")[0] for role in config.columns}
    # Mapping one form of the probability sets the other aside.
    mapped |= {"action_logp", "action_prob"} if mapped & {"action_logp", "action_prob"} else set()
    taken = {name for source in result.values() for name in ([source] if isinstance(source, str) else source)}
    for name in taken:
        names.pop(folded(name))
    for role in (role for role in (*NESTED, *SCALARS) if role not in mapped):
        result |= next(filter(None, (look_up(role, name) for name in spellings(role, config))), {})
    return result
