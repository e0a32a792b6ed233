"""From the train flow's parameters to the spec that a run uses, with nothing created on the way."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from pathlib import Path
from typing import Any

from mlflow.entities import Run
from prefect.client.schemas import FlowRun

from policyline.flows.credentials import refuse_credentials
from policyline.flows.definition import CODE_VARIABLE
from policyline.flows.ticks import tick_seed
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.training.check import check_spec
from policyline.rllib_core.training.spec import Spec
from policyline.rllib_core.training.spec_file import load_spec, parse_spec
from policyline.tasks.tracking import history, registry
from policyline.tasks.tracking.code import fetch_code

# The run form's fields, and the key of the spec that each one sets.
FORM_FIELDS = {
    "total_steps": "total_steps",
    "seed": "seed",
    "start_from": "start_from",
    "learning_rate": "algorithm.learning_rate",
    "gamma": "algorithm.gamma",
    "evaluation_episodes": "evaluation.episodes",
}
Source = Mapping[str, Any] | Path | None


@dataclass(frozen=True)
class Plan:
    spec: Spec
    overrides: list[str]
    resumes: Run | None
    is_tick: bool
    """Whether a schedule started this, and it is the first attempt."""


def form_values(spec: Spec) -> dict[str, Any]:
    """The form's fields as `spec` fills them. A scheduled value is no one number, so its field is empty."""
    settings: Any = spec.model_dump(mode="json")
    values = {
        field: reduce(lambda section, name: (section or {}).get(name), key.split("."), settings)
        for field, key in FORM_FIELDS.items()
    }
    return {field: value for field, value in values.items() if isinstance(value, int | float | str)}


def _read(source: Mapping[str, Any] | Path, overrides: Sequence[str]) -> Spec:
    if isinstance(source, Path):
        return load_spec(source, overrides)
    settings = dict(source)
    if CODE_VARIABLE in os.environ:
        settings["folder"] = str(fetch_code(os.environ[CODE_VARIABLE]))
    return parse_spec(settings, overrides)


def make_plan(
    source: Source,
    overrides: Sequence[str] = (),
    resume: str | None = None,
    form: Mapping[str, Any] | None = None,
    flow_run: FlowRun | None = None,
) -> Plan:
    """Raises InputError for anything that would stop the run. Later overrides win over earlier ones."""
    resumes = history.find_run(resume) if resume else None
    recorded, earlier = (resumes and history.recorded_settings(resumes)) or (None, [])
    source = recorded if source is None else source
    if source is None:
        raise InputError("give a spec, or a run to resume")

    overrides = list(overrides)
    if given := {field: value for field, value in (form or {}).items() if value is not None}:
        held = form_values(_read(source, []))
        overrides[:0] = [
            f"{FORM_FIELDS[field]}={json.dumps(value)}" for field, value in given.items() if value != held.get(field)
        ]
    overrides[:0] = earlier
    spec = _read(source, overrides)
    if resumes and history.name_of(resumes) != spec.name:
        raise InputError(f"run {resume} trains {history.name_of(resumes)}, not {spec.name}")

    attempted = history.run_of_flow(spec.name, str(flow_run.id)) if flow_run and flow_run.run_count > 1 else None
    is_tick = bool(flow_run and flow_run.auto_scheduled and not attempted)
    if attempted and (settings := history.recorded_settings(attempted)):
        # A retry goes on with what it began with, whatever has happened to the spec's file since.
        spec, overrides = _read(settings[0], []), settings[1]
    elif flow_run and flow_run.auto_scheduled:
        overrides += [f"seed={tick_seed(spec.seed, flow_run)}"]
        overrides += ["start_from=champion"] if spec.start_from is None else []
        spec = _read(source, overrides)

    refuse_credentials(spec)
    _check_once(spec.model_dump_json())
    if flow_run:
        _check_once.cache_clear()  # By this process's next run, the logs may have changed.
    if not (attempted or resumes):
        starting_points(spec)
    return Plan(spec, overrides, attempted or resumes, is_tick)


@cache
def _check_once(spec: str) -> None:
    """The command line checks before it creates a Prefect run, and the flow need not build the env again."""
    check_spec(parse_spec(json.loads(spec)))


def starting_points(spec: Spec) -> dict[str, str]:
    """The fixed URI that each policy starts from. One that starts from scratch has none.

    A policy's own `start_from` wins over the spec's, until the policy has a champion to go on from.
    """
    given = {policy: own.start_from for policy, own in spec.policies.items() if own.start_from}
    if spec.start_from == "champion":
        given |= {policy: uri for policy, name in spec.model_names.items() if (uri := registry.champion_uri(name))}
    elif spec.start_from and spec.start_from != "scratch":
        given = dict.fromkeys(spec.model_names, spec.start_from) | given
    return {policy: registry.pinned_uri(uri) for policy, uri in given.items()}
