"""Finds what a MODEL argument names: a registered version, a checkpoint or a local folder."""

import json
import re
import tempfile
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.sampling.config import DEFAULT_POLICY
from policyline.tasks.tracking.checkpoints import CHECKPOINT_TAG
from policyline.tasks.tracking.store import client, download, if_present

T = TypeVar("T")

CHAMPION, CHALLENGER = "champion", "challenger"
_VERSION_URI = re.compile(r"models:/(?P<name>[^/]+?)(?:@(?P<alias>[\w-]+)|/(?P<version>\d{1,9}|latest))/?")
_LOGGED_MODEL_URI = re.compile(r"models:/(?P<id>m-[0-9a-f]{32})/?")
_CHECKPOINT_URI = re.compile(r"runs:/(?P<run>[0-9a-f]{32})(?:/(?P<path>.+?))?/?")
_FORMS = "models:/NAME@champion, models:/NAME/3, runs:/RUN_ID, a checkpoint's URI or a local folder"


@dataclass(frozen=True)
class Fetched:
    """A saved policy on local disk, which lasts as long as this process."""

    folder: Path
    policy_id: str
    uri: str
    """Names this same policy for good, whatever aliases move."""
    spec: dict[str, Any] | None = None
    partners: dict[str, Path] = field(default_factory=dict)
    """The other policies of a run with several."""

    @property
    def folders(self) -> dict[str, Path]:
        """The policy and its partners, by id."""
        return self.partners | {self.policy_id: self.folder}


def version_uri(name: str, version: str | int) -> str:
    return f"models:/{name}/{version}"


def find_model(name: str) -> RegisteredModel | None:
    try:
        return if_present(client().get_registered_model, name)
    except MlflowException as error:
        if error.error_code == "INVALID_PARAMETER_VALUE":
            raise InputError(f"{name!r} is not a model's name: {error.message}") from error
        raise


def require_model(name: str) -> RegisteredModel:
    model = find_model(name)
    if model is None:
        known = [other.name for other in client().search_registered_models(max_results=10)]
        raise InputError(f"no model is registered as {name!r}" + (f"; there are {known}" if known else ""))
    return model


def find_version(name: str, version: str | int) -> ModelVersion | None:
    return if_present(client().get_model_version, name, str(version))


def require_version(name: str, version: str | int) -> ModelVersion:
    found = find_version(name, version)
    if found is None:
        raise InputError(f"{name} has no version {version}")
    return found


def aliased(model: RegisteredModel, alias: str) -> int | None:
    """The version that an alias points to."""
    return int(model.aliases[alias]) if alias in model.aliases else None


def champion_uri(name: str) -> str | None:
    """The fixed URI of the champion, or None while there is none."""
    model = find_model(name)
    version = model and aliased(model, CHAMPION)
    return version_uri(name, version) if version else None


def pinned_uri(model: str) -> str:
    """`model` with whatever can move (an alias, a run's last checkpoint) replaced by what it names now."""
    if match := _VERSION_URI.fullmatch(model):
        return version_uri(match["name"], _version_number(match["name"], match["alias"], match["version"]))
    if match := _CHECKPOINT_URI.fullmatch(model):
        tags = _existing(if_present(client().get_run, match["run"]), model).data.tags
        uri = model.rstrip("/") if match["path"] else tags.get(CHECKPOINT_TAG)
        if uri is None:
            raise InputError(f"run {match['run']} has no checkpoint")
        return uri
    if match := _LOGGED_MODEL_URI.fullmatch(model):
        return f"models:/{_existing(if_present(client().get_logged_model, match['id']), model).model_id}"
    folder = Path(model).expanduser()
    if model and folder.is_dir():
        return str(folder.resolve())
    raise InputError(f"{model!r} is not a model: give {_FORMS}")


def fetch_policy(model: str, policy_id: str | None = None, any_id: bool = False) -> Fetched:
    """Downloads the saved policy that `model` names. `policy_id` picks one of a checkpoint's several.

    Where `model` leaves no choice, a `policy_id` other than its own is refused unless `any_id` is set.
    """
    uri = pinned_uri(model)
    if match := _CHECKPOINT_URI.fullmatch(uri):
        root = _download_checkpoint(match["run"], match["path"])
    else:
        root = download(uri, _fresh_folder()) if uri.startswith("models:/") else Path(uri)
    if (root / "policy.json").exists():
        if policy_id not in (None, DEFAULT_POLICY) and not any_id:
            raise InputError(f"{model} is one policy with no id, so there is no {policy_id!r} to pick")
        return Fetched(root, DEFAULT_POLICY, uri)

    policies = {path.parent.name: path.parent for path in sorted(root.glob("policies/*/policy.json"))}
    if not policies:
        raise InputError(f"{model} holds no policy saved by policyline")
    lineage, spec = _read_json(root / "lineage.json"), _read_json(root / "spec.json")
    only = lineage["policy_id"] if lineage else next(iter(policies)) if len(policies) == 1 else None
    if only and policy_id not in (None, only) and not any_id:
        raise InputError(f"{model} is the policy {only!r}, not {policy_id!r}")
    chosen = only or policy_id
    if chosen not in policies:
        raise InputError(f"{model} holds the policies {list(policies)}: name one of them")
    folder = policies.pop(chosen)
    return Fetched(folder, chosen, uri, spec, policies)


def _version_number(name: str, alias: str | None, version: str | None) -> int:
    model = require_model(name)
    if "latest" in (alias, version):
        if not model.latest_versions:
            raise InputError(f"{name} has no versions")
        return max(int(latest.version) for latest in model.latest_versions)
    if alias is None:
        return int(require_version(name, str(version)).version)
    number = aliased(model, alias)
    if number is None:
        raise InputError(f"{name} has no @{alias}; its aliases are {sorted(model.aliases)}")
    return number


def _existing(found: T | None, model: str) -> T:
    if found is None:
        raise InputError(f"{model} does not exist in this MLflow store")
    return found


def _download_checkpoint(run_id: str, path: str) -> Path:
    # Only the policies: the rest of a checkpoint may hold gigabytes of replay.
    root = _fresh_folder()
    for parent, name in ((path, f"{path}/policies"), (None, "spec.json")):
        if any(entry.path == name for entry in client().list_artifacts(run_id, parent)):
            download(f"runs:/{run_id}/{name}", root)
    return root


def _read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else None


@cache
def _downloads() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory(prefix="policyline-")


def _fresh_folder() -> Path:
    return Path(tempfile.mkdtemp(dir=_downloads().name))
