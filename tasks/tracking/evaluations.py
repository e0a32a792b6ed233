"""A run's evaluations in MLflow: the numbers as metrics, and all of each as JSON."""

import time
from collections.abc import Mapping

from mlflow.entities import Metric

from policyline.rllib_core.evaluation.result import Evaluation
from policyline.rllib_core.sampling.config import DEFAULT_POLICY
from policyline.tasks.tracking.spool import mlflow_key
from policyline.tasks.tracking.store import client


def log_evaluations(run_id: str, evaluations: Mapping[str, Evaluation]) -> None:
    """Under `evaluation/BASIS`, followed by the policy's id if the run names its policies."""
    now = int(time.time() * 1000)
    for policy_id, evaluation in evaluations.items():
        path = f"evaluation/{evaluation.basis}" + ("" if policy_id == DEFAULT_POLICY else f"/{policy_id}")
        metrics = [Metric(mlflow_key(f"{path}/{key}"), x, now, 0) for key, x in evaluation.metrics().items()]
        client().log_batch(run_id, metrics=metrics)
        client().log_dict(run_id, evaluation.model_dump(mode="json"), f"{path}.json")
