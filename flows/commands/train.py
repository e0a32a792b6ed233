"""`policyline train`."""

import logging
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from policyline.flows.commands.terminal import Json, show, working
from policyline.rllib_core.offline.reuse import reusing_logs

LIMITS = {"sample": "sampling", "load": "loading", "learn": "learning", "all_reduce": "the learners' all-reduce"}

logger = logging.getLogger(__name__)


def train(
    spec: Annotated[str | None, typer.Argument(help="The spec's YAML file.")] = None,
    overrides: Annotated[list[str] | None, typer.Argument(help="Changes to it, as key.sub=value.")] = None,
    resume: Annotated[str | None, typer.Option(metavar="RUN_ID", help="Go on from this run's last checkpoint.")] = None,
    as_json: Json = False,
) -> None:
    """Train a policy, then export, evaluate and register it."""
    started = time.perf_counter()
    changes = overrides or []
    if resume and spec and "=" in spec and not Path(spec).exists():
        changes.insert(0, spec)
        spec = None
    path = Path(spec).expanduser().absolute() if spec else None
    with working(), reusing_logs():
        logger.info("Starting up")
        if path and not resume:
            from policyline.rllib_core.training.spec_file import load_spec

            load_spec(path, changes)  # A typing mistake need not wait for Prefect and MLflow to load.
        from policyline.flows.plan import make_plan
        from policyline.tasks.tracking.store import client

        make_plan(path, changes, resume)
        # Everything that needs no Prefect server comes before waiting for it.
        from policyline.flows import training

        client()
        training.command_started.set(started)
        result = training.train(path, changes, resume=resume)
    show(result, as_json, _summary(result))


def _summary(result: dict[str, Any]) -> str:
    from policyline.flows.training import STAGES
    from policyline.tasks.tracking.address import tracking_uri, without_credentials

    lines = []
    for policy in result["policies"].values():
        score = "" if policy["mean_return"] is None else f", mean return {policy['mean_return']:,.1f}"
        lines += [f"{policy['model_uri']}: {policy['verdict']}{score}", f"  {policy['reason']}"]
    seconds = result["seconds"]
    times = ", ".join(f"{stage} {seconds[stage]:.1f}" for stage in STAGES if seconds[stage] >= 0.05)
    model = f"models:/{result['name']}@champion" if result["verdict"] == "promoted" else result["model_uri"]
    return "\n".join(
        [
            *lines,
            f"  {result['steps']:,} steps in run {result['run_id']}",
            f"  training took {seconds['rounds']:.1f} s, limited by {LIMITS[result['bottleneck']]}",
            f"  seconds: {times}",
            "",
            "Load it:",
            f"  mlflow.set_tracking_uri({without_credentials(tracking_uri())!r})",
            f"  policy = mlflow.pyfunc.load_model({model!r})",
            "See the run:" if result["run_url"] else "Open the Prefect and MLflow UIs:",
            f"  {result['run_url'] or 'policyline up'}",
        ]
    )
