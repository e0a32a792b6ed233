"""Prints docs/spec.md from the settings' own descriptions: `python infra/spec_reference.py > docs/spec.md`."""

import json
import typing

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from policyline.rllib_core.algorithms.blueprint import KINDS
from policyline.rllib_core.algorithms.config import AlgorithmConfig
from policyline.rllib_core.policy.exploration import ExplorationConfig
from policyline.rllib_core.sampling.config import WrapperConfig
from policyline.rllib_core.settings import Schedule
from policyline.rllib_core.training.spec import Spec

INTRODUCTION = """# The spec

A spec is a YAML file of at most 1 MB. It needs a `name`, and an `env` or `data`. Relative paths, in overrides too,
start from the spec's folder, and so do imports of `module:Class`. Any key can be overridden on the command line as
`key.sub=value`. `1e6`, `100_000` and `3e-4` are all numbers. `env: CartPole-v1` and `algorithm: dqn` are short for
`env: {id: …}` and `algorithm: {kind: …}`. With `data` and no `algorithm`, the algorithm is `bc`.

Learning rates, coefficients and `exploration.amount` take a number or a [schedule](#a-schedule), such as
`{start: 1e-3, end: 0}`. A run ends with the first iteration that reaches `total_steps`.
"""


def section_of(annotation: object) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(section_of, typing.get_args(annotation))), None)


def default_of(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    value = value.model_dump(exclude_none=True) if isinstance(value, BaseModel) else value
    return "" if value in (None, (), {}, []) else "`" + json.dumps(value).replace('"', "") + "`"


def table(title: str, headings: list[str], rows: list[list[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return f"\n## {title}\n\n" + "".join(
        "| " + " | ".join(line).replace("|TD error|", "TD error") + " |\n" for line in lines
    )


def settings(title: str, fields: dict[str, FieldInfo]) -> str:
    rows = [[f"`{name}`", default_of(field), field.description or ""] for name, field in fields.items()]
    return table(title, ["Key", "Default", "Meaning"], rows)


def algorithms() -> str:
    """One row for each setting, with the kinds that have it grouped by their default."""
    fields = {}
    for kind, algorithm in KINDS.items():
        for name, field in algorithm.Config.model_fields.items():
            fields.setdefault(name, {})[kind] = field
    rows = []
    for name, by_kind in fields.items():
        groups = {}
        for kind, field in by_kind.items():
            groups.setdefault("`ppo`" if name == "kind" else default_of(field) or "none", []).append(kind)
        everyone = len(groups) == 1 and len(by_kind) == len(KINDS)
        defaults = "; ".join(value if everyone else f"{', '.join(kinds)}: {value}" for value, kinds in groups.items())
        meaning = AlgorithmConfig.model_fields.get(name, field).description
        rows.append([f"`{name}`", defaults, meaning])
    return table("algorithm", ["Key", "Kinds and defaults", "Meaning"], rows)


def reference() -> str:
    sections = {name: section_of(field.annotation) for name, field in Spec.model_fields.items()}
    page = INTRODUCTION + settings("Top level", {k: v for k, v in Spec.model_fields.items() if not sections[k]})
    for name, model in sections.items():
        if name == "algorithm":
            page += algorithms() + settings("algorithm.exploration", ExplorationConfig.model_fields)
        elif model:
            page += settings("policies.ID" if name == "policies" else name, model.model_fields)
        if name == "env":
            page += settings("Each of env.wrappers", WrapperConfig.model_fields)
    return page + settings("A schedule", Schedule.model_fields)


if __name__ == "__main__":
    print(reference(), end="")
