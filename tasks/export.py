"""The export stage: a saved policy becomes files that act exactly as it does."""

import json
import logging
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from mlflow.entities import LoggedModelStatus

from policyline.rllib_core.algorithms.saved import load_policy
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.export.config import ExportConfig
from policyline.rllib_core.export.files import EXPLORING, ONNX, TORCHSCRIPT, export
from policyline.rllib_core.export.probes import rows_checked
from policyline.rllib_core.offline.dataset import open_dataset
from policyline.rllib_core.policy.policy import Policy
from policyline.rllib_core.sampling.episodes import play
from policyline.rllib_core.training.spec import Spec
from policyline.tasks.arguments import output_folder, spec_for
from policyline.tasks.stage import stage
from policyline.tasks.tracking.lineage import lineage, weights_digest
from policyline.tasks.tracking.model import WEIGHTS_TAG, find_logged, log_model
from policyline.tasks.tracking.registry import Fetched, fetch_policy

# torch.export would add two seconds to every run, so policy.pt2 is written only on request.
REGISTERED_FILES = (ONNX, TORCHSCRIPT, EXPLORING)
CHECKED_EPISODES = 2

logger = logging.getLogger(__name__)


@stage
def export_policy(spec: Spec, run_id: str, checkpoint_uri: str, policy_id: str) -> str:
    """Logs a checkpoint's policy as an MLflow model if it passes the parity check. Gives its URI. Safe to repeat."""
    fetched = fetch_policy(checkpoint_uri, policy_id)
    name, weights = spec.model_names[policy_id], weights_digest(fetched.folder)
    logged = find_logged(run_id, name, weights)
    if logged is None or logged.status != LoggedModelStatus.READY:
        facts = lineage(run_id, fetched.uri, policy_id, Path(spec.folder or "."))
        with tempfile.TemporaryDirectory() as temporary:
            contents, policy = Path(temporary), load_policy(fetched.folder).policy
            episodes = _real_episodes(spec, fetched, policy)
            checked = export(policy, contents, episodes, spec.export.opset, REGISTERED_FILES)
            for each_id, folder in fetched.folders.items():
                shutil.copytree(folder, contents / "policies" / each_id)
            (contents / "spec.json").write_text(spec.model_dump_json(indent=1), encoding="utf-8")
            (contents / "lineage.json").write_text(json.dumps({"format_version": 1, **facts}, indent=1))
            tags = {f"policyline.{key}": value for key, value in facts.items()}
            tags |= {WEIGHTS_TAG: weights, "policyline.max_error": repr(checked.max_error)}
            logged = log_model(run_id, name, contents, tags)
    return f"models:/{logged.model_id}"


@stage
def export_files(model: str, out: str, opset: int | None, policy_id: str | None) -> dict[str, Any]:
    """Writes every format of the policy that `model` names to the folder `out`."""
    folder = output_folder(out)
    fetched = fetch_policy(model, policy_id)
    spec = spec_for(None, fetched)
    policy = load_policy(fetched.folder).policy
    episodes = None
    try:
        episodes = _real_episodes(spec, fetched, policy) if spec else None
    except InputError as error:
        logger.warning("Checking on made-up observations only, since real ones are out of reach: %s", error)
    if opset is None:
        opset = (spec.export if spec else ExportConfig()).opset
    checked = export(policy, folder, episodes, opset)
    return {"model_uri": fetched.uri, "files": list(map(str, checked.files)), "max_error": checked.max_error}


def _real_episodes(spec: Spec, fetched: Fetched, policy: Policy) -> Mapping[str, np.ndarray]:
    if spec.env is not None:
        table = {name: load_policy(folder).policy for name, folder in fetched.partners.items()}
        table[fetched.policy_id] = policy
        played = play(table, spec.env, CHECKED_EPISODES, spec.seed, record=True, enough=rows_checked(policy))
        columns = played[fetched.policy_id].columns
    else:
        assert spec.data is not None
        columns = open_dataset(spec.data, policy.observation_space, policy.action_space).read(0).columns
    return {**columns, "first": columns["step"] == 0}
