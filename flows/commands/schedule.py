"""`policyline up` and `policyline deploy`."""

import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from policyline.flows.commands.terminal import Json, show, working
from policyline.rllib_core.errors import InputError

if TYPE_CHECKING:
    from policyline.rllib_core.training.spec import Spec

Port = Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1. 0 takes any free port.")]


def _load(paths: list[Path]) -> list["Spec"]:
    from policyline.flows.credentials import refuse_credentials
    from policyline.rllib_core.training.spec_file import load_spec

    specs = [load_spec(path, []) for path in paths]
    names = [spec.name for spec in specs]
    for spec in specs:
        refuse_credentials(spec)
        if names.count(spec.name) > 1:
            raise InputError(f"two specs are named {spec.name}")
    return specs


def up(
    specs: Annotated[list[Path] | None, typer.Argument(help="Specs to deploy and run on schedule.")] = None,
    prefect_port: Port = 4200,
    mlflow_port: Port = 5000,
) -> None:
    """Serve the Prefect and MLflow UIs, and run the specs' schedules, until stopped."""
    from policyline.flows import local_stack

    loaded = _load(specs) if specs else []
    if loaded:
        from policyline.rllib_core.training.check import check_spec

        for spec in loaded:
            check_spec(spec)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        local_stack.servers(prefect_port, mlflow_port) as links,
        local_stack.runner(loaded),
    ):
        print(f"Prefect: {links['prefect']}\nMLflow:  {links['mlflow']}")
        for spec in loaded:
            when = f"{spec.schedule.cron} ({spec.schedule.timezone})" if spec.schedule else "on request"
            print(f"train/{spec.name}: {when}")
        print("Press Ctrl-C to stop.", flush=True)


def deploy(
    specs: Annotated[list[Path], typer.Argument(help="The specs' YAML files.")],
    work_pool: Annotated[str, typer.Option(help="An existing work pool on that server.")] = "policyline",
    as_json: Json = False,
) -> None:
    """Put the specs' deployments on the Prefect server at PREFECT_API_URL."""
    for variable in ("PREFECT_API_URL", "MLFLOW_TRACKING_URI"):
        if not os.environ.get(variable):
            raise InputError(f"set {variable} to the server that the workers use, or run `policyline up`")
    with working():
        loaded = _load(specs)
        from policyline.flows import deployments
        from policyline.rllib_core.training.check import build_subjects

        for spec in loaded:
            # Not the whole of `check_spec`: the GPUs and the logs are the workers', and may be out of reach here.
            build_subjects(spec.model_copy(update={"data": None}))
        names = [name for spec in loaded for name in deployments.deploy(spec, work_pool)]
    show({"deployments": names, "work_pool": work_pool}, as_json, "\n".join(names))
