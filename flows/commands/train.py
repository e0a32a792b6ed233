"""`policyline train`."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

from policyline.flows.commands.terminal import Json, show, working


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
    with working():
        if path and not resume:
            from policyline.rllib_core.training.spec_file import load_spec

            load_spec(path, changes)  # A typing mistake need not wait for Prefect and MLflow to load.
        from policyline import flows
        from policyline.flows.definition import prefect_server
        from policyline.flows.plan import make_plan
        from policyline.tasks.tracking.store import client

        make_plan(path, changes, resume)
        # Everything that needs no Prefect server comes before waiting for it.
        flow = flows.train
        client()
        with prefect_server():
            before_flow = time.perf_counter() - started
            result = flow(path, changes, resume=resume)
    result["seconds"]["startup"] += before_flow
    show(result, as_json, _summary(result))


def _summary(result: dict[str, Any]) -> str:
    from policyline.tasks.tracking.address import tracking_uri, without_credentials

    lines = []
    for policy in result["policies"].values():
        score = "" if policy["mean_return"] is None else f", mean return {policy['mean_return']:,.1f}"
        lines += [f"{policy['model_uri']}: {policy['verdict']}{score}", f"  {policy['reason']}"]
    times = ", ".join(f"{stage} {value:.1f}" for stage, value in result["seconds"].items() if value >= 0.05)
    model = f"models:/{result['name']}@champion" if result["verdict"] == "promoted" else result["model_uri"]
    return "\n".join(
        [
            *lines,
            f"  {result['steps']:,} steps in run {result['run_id']}",
            f"  seconds: {times}",
            "",
            "Load it:",
            f"  mlflow.set_tracking_uri({without_credentials(tracking_uri())!r})",
            f"  policy = mlflow.pyfunc.load_model({model!r})",
            "See the run:",
            f"  {result['run_url'] or 'policyline up'}",
        ]
    )
