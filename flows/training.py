"""The train flow: spec in, registered policy out."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any

from prefect.states import Completed
from pydantic import BeforeValidator, Field

from policyline.flows.admission import Skipped, admitted
from policyline.flows.definition import current_flow_run, pipeline
from policyline.flows.plan import FORM_FIELDS, Plan, make_plan
from policyline.flows.progress import Progress
from policyline.flows.rounds import train_in_rounds
from policyline.rllib_core.offline.reuse import reusing_logs
from policyline.rllib_core.training.spec import Spec
from policyline.rllib_core.training.trainer import Trainer
from policyline.tasks.checkpoint import prepare
from policyline.tasks.evaluate import evaluate_logs, evaluate_rollouts, has_held_out_logs
from policyline.tasks.export import export_policy
from policyline.tasks.home import home
from policyline.tasks.register import register_policy
from policyline.tasks.report import write_report
from policyline.tasks.tracking.history import record_settings, run_url
from policyline.tasks.tracking.run import TrainingRun

STAGES = ("startup", "compile", "sample", "load", "learn", "evaluate", "export", "register")
command_started: ContextVar[float] = ContextVar("command_started")
"""When the command began, by `perf_counter`. It is no parameter, since those appear in the run form."""
SpecSource = Annotated[
    dict[str, Any] | Path | None,
    BeforeValidator(lambda spec: spec.model_dump(mode="json") if isinstance(spec, Spec) else spec),
]

logger = logging.getLogger(__name__)


@pipeline
def train(
    spec: SpecSource = None,
    overrides: list[str] | None = None,
    total_steps: Annotated[int, Field(gt=0)] | None = None,
    seed: Annotated[int, Field(ge=0)] | None = None,
    start_from: str | None = None,
    learning_rate: Annotated[float, Field(gt=0)] | None = None,
    gamma: Annotated[float, Field(ge=0, le=1)] | None = None,
    evaluation_episodes: Annotated[int, Field(gt=0)] | None = None,
    resume: str | None = None,
) -> Any:
    """Trains a policy, checks its export, judges it, and registers it. Only a better one becomes champion.

    Args:
        spec: The spec, or the path of its file. The other parameters change single values of it.
        overrides: Any other changes, each as key.sub=value, such as env.num_envs=16.
        total_steps: How long to train: environment steps, or updates when training on logged data.
        seed: Seeds everything random. A scheduled run derives its own from this one and its time.
        start_from: scratch, champion or a model URI. None means champion on a schedule, else scratch.
        learning_rate: The optimizer's step size. None keeps the spec's, which may be a schedule.
        gamma: The discount on future rewards, from 0 to 1.
        evaluation_episodes: How many episodes the new policy and the champion are compared on.
        resume: The id of an MLflow run to go on with from its last checkpoint.
    """
    started = command_started.get(time.perf_counter())
    flow_run = current_flow_run()
    fields = (total_steps, seed, start_from, learning_rate, gamma, evaluation_episodes)
    with reusing_logs():
        plan = make_plan(spec, overrides or [], resume, dict(zip(FORM_FIELDS, fields, strict=True)), flow_run)
        try:
            with admitted(plan, flow_run) as (run, parents):
                return _run_stages(plan, run, parents, started)
        except Skipped as reason:
            return Completed(name="Skipped", message=str(reason), data={"skipped": str(reason)})


def _run_stages(plan: Plan, run: TrainingRun, parents: dict[str, str], started: float) -> dict[str, Any]:
    spec, seconds = plan.spec, dict.fromkeys(STAGES, 0.0)

    with Trainer(spec, home("cache"), on_metrics=run.log_metrics) as trainer:
        seconds["startup"] = time.perf_counter() - started
        logger.info("Preparing the update. A first compile can take half a minute")
        prepare(trainer, run, parents)
        if plan.resumes:  # Only now that the trainer has accepted whatever changed.
            record_settings(run.id, spec.model_dump(mode="json"), plan.overrides)
        with _timed(seconds, "rounds"), Progress(spec.name, trainer.steps, spec.total_steps) as progress:
            train_in_rounds(trainer, run, progress)
        steps, bottleneck = trainer.steps, trainer.bottleneck
        seconds |= {stage: seconds.get(stage, 0.0) + spent for stage, spent in trainer.seconds.items()}
    checkpoint = run.flush()

    logger.info("Exporting and checking the files")
    with _timed(seconds, "export"):
        exports = {policy: export_policy(spec, run.id, checkpoint, policy) for policy in spec.model_names}
    logger.info("Evaluating")
    with _timed(seconds, "evaluate"):
        scores = evaluate_logs(spec, run.id, checkpoint) if has_held_out_logs(spec) else {}
        scores |= evaluate_rollouts(spec, run.id, checkpoint) if spec.env else {}
    logger.info("Registering, and applying the promotion rule")
    with _timed(seconds, "register"):
        versions = {
            policy: register_policy(spec, run.id, policy, uri, parents.get(policy)) for policy, uri in exports.items()
        }
    write_report(spec, run.id, checkpoint, list(versions.values()), {stage: seconds[stage] for stage in STAGES})
    run.log_metrics({f"seconds/{stage}": value for stage, value in seconds.items()}, steps)

    policies = {
        policy: {
            "name": version.name,
            "model_uri": version.model_uri,
            "mean_return": scores[policy].mean_return if policy in scores else version.mean_return,
            "verdict": version.verdict,
            "reason": version.reason,
        }
        for policy, version in versions.items()
    }
    return next(iter(policies.values())) | {
        "run_id": run.id,
        "run_url": run_url(spec.name, run.id),
        "checkpoint_uri": checkpoint,
        "steps": steps,
        "seed": spec.seed,
        "seconds": seconds,
        "bottleneck": bottleneck,
        "policies": policies,
    }


@contextmanager
def _timed(seconds: dict[str, float], stage: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    seconds[stage] = time.perf_counter() - started
