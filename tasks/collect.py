"""Records a policy's episodes as logs."""

from typing import Any

import numpy as np

from policyline.rllib_core.evaluation.recording import record
from policyline.tasks.arguments import output_folder
from policyline.tasks.stage import stage
from policyline.tasks.subject import Subject


@stage
def collect_episodes(subject: Subject, episodes: int, out: str, greedy: bool, seed: int) -> dict[str, Any]:
    """Adds the subject's episodes to the folder or URL `out`."""
    folders = {subject.policy_id: out if "://" in out else str(output_folder(out))}
    written = record(subject.policies, subject.require_env(), episodes, seed, folders, not greedy)[subject.policy_id]
    return {
        "model_uri": subject.uri,
        "rows": written.rows,
        "episodes": written.episodes,
        "mean_return": float(np.mean(written.returns)),
        "files": written.files,
        "seed": seed,
    }
