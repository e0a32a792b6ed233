"""Reads specs from YAML and overrides, and turns whatever is wrong into one message."""

import copy
import difflib
import re
import typing
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from policyline.rllib_core.algorithms.blueprint import KINDS
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.training.spec import Spec, import_from

Model = TypeVar("Model", bound=BaseModel)
MOST_BYTES = 1 << 20
_SHORTHANDS = {"env": "id", "algorithm": "kind", "exploration": "kind"}
_NUMBER_TAGS = {
    "tag:yaml.org,2002:int": r"[-+]?[0-9][0-9_]*$",
    "tag:yaml.org,2002:float": r"[-+]?(([0-9][0-9_]*\.?[0-9_]*|\.[0-9]+)([eE][-+]?[0-9]+)?|\.inf|\.nan)$",
}


class _Loader(yaml.SafeLoader):
    """Reads numbers as people mean them (1e6 is a number, 010 is ten), and refuses a repeated key."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [pair for pair in resolvers if pair[0] not in (*_NUMBER_TAGS, "tag:yaml.org,2002:timestamp")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def construct_document(self, node: yaml.Node) -> Any:
        # `name: 007` must not register a model called 7.
        for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
            if key.value == "name" and isinstance(value, yaml.ScalarNode):
                value.tag = self.DEFAULT_SCALAR_TAG
        return super().construct_document(node)


for _tag, _pattern in _NUMBER_TAGS.items():
    _Loader.add_implicit_resolver(_tag, re.compile(_pattern), list("-+0123456789."))
_Loader.add_constructor("tag:yaml.org,2002:int", lambda _, node: int(node.value.replace("_", "")))


def _read_yaml(text: str | bytes, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "; indent with spaces, not tabs" if "'\\t'" in str(error.problem) else ""
        if "alias" in str(error.context):
            hint = "; put quotes round a value that starts with *"
        raise InputError(f"{source}{line}: {error.problem}{hint}") from error
    except yaml.YAMLError as error:
        raise InputError(f"{source} is not UTF-8 or UTF-16 text: {str(error).splitlines()[0]}") from error


def apply_overrides(settings: Mapping[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """A copy of `settings` with each `key.sub=value` set. Values are YAML."""
    result = copy.deepcopy(dict(settings))
    for override in overrides:
        key, equals, text = override.partition("=")
        *parents, last = key.strip().split(".")
        if not equals or not last or not all(parents):
            raise InputError(f"the override {override!r} is not of the form key.sub=value")
        section = result
        for parent in parents:
            held = section.get(parent)
            if isinstance(held, dict):
                # A YAML alias makes two sections one object, and only this one is to change.
                section[parent] = dict(held)
            else:
                section[parent] = {_SHORTHANDS[parent]: held} if parent in _SHORTHANDS and held else {}
            section = section[parent]
        section[last] = text.strip() if key.strip() == "name" else _read_yaml(text, f"the override of {key}")
    return result


def validated(model: type[Model], settings: Mapping[str, Any]) -> Model:
    try:
        return model.model_validate(settings)
    except ValidationError as error:
        raise InputError("; ".join(_describe(model, problem) for problem in error.errors())) from None


def _describe(model: type[BaseModel], problem: ErrorDetails) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        word, roots = str(problem["loc"][-1]), [model]
        if problem["loc"][0] == "algorithm":
            roots = [kind.Config for kind in KINDS.values()]
        known = {name for root in roots for name in _field_names(root)}
        if word in known:
            return f"{key} is not a setting here; it belongs to another section or kind of algorithm"
        close = difflib.get_close_matches(word.lower(), known, 1)
        return f"{key} is not a setting" + (f" (did you mean {close[0]}?)" if close else "")
    if problem["type"] == "missing":
        return f"{key} is required"
    message = problem["msg"].removeprefix("Value error, ")
    given = "" if isinstance(problem["input"], dict) else f" (got {problem['input']!r})"
    return f"{key}: {message[0].lower()}{message[1:]}{given}" if key else message


def _field_names(annotation: Any) -> Iterator[str]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield name
            yield from _field_names(field.annotation)
    for argument in typing.get_args(annotation):
        yield from _field_names(argument)


def parse_spec(settings: Mapping[str, Any], overrides: Sequence[str] = ()) -> Spec:
    """Relative paths are taken from the spec's `folder`, or else from the working directory."""
    settings = apply_overrides(settings, overrides)
    import_from(settings.get("folder"))
    spec = validated(Spec, settings)
    folder = spec.folder or Path.cwd()
    held_out = spec.evaluation.data and spec.evaluation.data.relative_to(folder)
    evaluation = spec.evaluation.model_copy(update={"data": held_out})
    return spec.model_copy(update={"data": spec.data and spec.data.relative_to(folder), "evaluation": evaluation})


def load_spec(path: Path | str, overrides: Sequence[str] = ()) -> Spec:
    path = Path(path).expanduser()
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path} is too large for a spec: the limit is 1 MB")
        settings = _read_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"cannot read the spec {path}: {error.strerror}") from error
    if not isinstance(settings, dict):
        raise InputError(f"{path} must hold keys and values, such as `name: cartpole`")
    folder = path.resolve().parent / str(settings.get("folder") or ".")
    return parse_spec({**settings, "folder": str(folder)}, overrides)
