"""Making logs, and looking into them."""

from pathlib import Path
from typing import Any

import numpy as np

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.evaluation.recording import record
from policyline.rllib_core.offline.inspection import inspect_data
from policyline.rllib_core.training.spec_file import load_spec
from policyline.tasks.stage import stage
from policyline.tasks.subject import Subject, choose_policy, env_spaces, set_up


@stage
def collect_episodes(subject: Subject, episodes: int, out: str, greedy: bool, seed: int) -> dict[str, Any]:
    """Adds the subject's episodes to the folder or URL `out`."""
    if "://" not in out:
        folder = Path(out).expanduser().absolute()
        if not out or any(path.is_file() for path in (folder, *folder.parents)):
            raise InputError(f"the place to write to must be a folder, not {out!r}")
        out = str(folder)
    folders = {subject.policy_id: out}
    written = record(subject.policies, subject.require_env(), episodes, seed, folders, not greedy)[subject.policy_id]
    return {
        "model_uri": subject.uri,
        "rows": written.rows,
        "episodes": written.episodes,
        "mean_return": float(np.mean(written.returns)),
        "files": written.files,
        "seed": seed,
    }


@stage
def inspect_logs(path: str, spec_file: str | None, overrides: list[str]) -> dict[str, Any]:
    """Checks logs, against the spaces of the environment if there is one."""
    setup, _ = set_up(load_spec(spec_file) if spec_file else None, path, overrides)
    assert setup.data is not None
    if setup.env is None:
        return inspect_data(setup.data)
    sides = env_spaces(setup.env)
    return inspect_data(setup.data, *sides[choose_policy(sides, setup.data.policy)])
