"""The Prefect deployments of one spec: training on its schedule, recovery, and the flows for its models."""

from datetime import timedelta
from typing import Any, cast
from uuid import UUID

from prefect import Flow, get_client
from prefect.deployments.runner import RunnerDeployment
from prefect.events import DeploymentEventTrigger
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Cron, Schedule
from prefect.types.entrypoint import EntrypointType
from prefect.utilities.callables import ParameterSchema

from policyline import flows
from policyline.flows.definition import CODE_VARIABLE, prefect_server
from policyline.flows.plan import form_values
from policyline.flows.recovery import recover
from policyline.flows.training import train
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.training.spec import Spec
from policyline.tasks.tracking.code import publish_code

HEARTBEAT_SECONDS = 30  # The least that Prefect allows.
SILENCE = timedelta(seconds=4 * HEARTBEAT_SECONDS)
_SIGNS_OF_LIFE = ("heartbeat", "Completed", "Skipped", "Failed", "Cancelled", "Crashed", "Suspended")


class _Form(ParameterSchema):
    """Prefect's own schema lets a misspelt parameter through, to fail only once a process has started."""

    additionalProperties: bool


def _deployment(flow: Flow[..., Any], name: str, **options: Any) -> RunnerDeployment:
    # By module, not by file: the worker's copy of policyline is somewhere else.
    deployment = RunnerDeployment.from_flow(flow, name, entrypoint_type=EntrypointType.MODULE_PATH, **options)
    form = _Form(**flow.parameters.model_dump(), additionalProperties=False)
    # The two that take some knowledge go below the plain fields.
    for position, field in enumerate(("overrides", "spec"), len(form.properties)):
        form.properties.get(field, {})["position"] = position
    deployment._parameter_openapi_schema = form
    return deployment


def _schedules(spec: Spec, active: bool) -> list[Schedule]:
    try:
        return [Cron(spec.schedule.cron, spec.schedule.timezone, active=active)] if spec.schedule else []
    except ValueError as error:
        raise InputError(f"schedule.cron: {error}") from error


def training_deployment(spec: Spec, **options: Any) -> RunnerDeployment:
    """Keeps a pause that an operator has put on an earlier version of the deployment or its schedule."""
    with get_client(sync_client=True) as client:
        try:
            existing = client.read_deployment_by_name(f"{train.name}/{spec.name}")
            paused, active = existing.paused, all(schedule.active for schedule in existing.schedules)
        except ObjectNotFound:
            paused, active = False, True
    return _deployment(
        train,
        spec.name,
        parameters={"spec": spec.model_dump(mode="json")} | form_values(spec),
        schedules=_schedules(spec, active),
        paused=paused,
        concurrency_limit=1,
        **options,
    )


def companion_deployments(spec: Spec, training_id: UUID, **options: Any) -> list[RunnerDeployment]:
    """The deployment that watches over training, and one of each flow that takes a model or its name."""

    def trigger(symptom: str, **condition: Any) -> DeploymentEventTrigger:
        return DeploymentEventTrigger(
            name=f"{spec.name}: recover {symptom} runs",
            match={"prefect.resource.id": "prefect.flow-run.*"},
            match_related={"prefect.resource.id": f"prefect.deployment.{training_id}"},
            for_each={"prefect.resource.id"},
            parameters={"flow_run": "{{ event.resource.id }}", "symptom": symptom},
            **condition,
        )

    triggers = [
        trigger("crashed", expect={"prefect.flow-run.Crashed"}),
        trigger(
            "silent",
            after={"prefect.flow-run.heartbeat"},
            expect={f"prefect.flow-run.{event}" for event in _SIGNS_OF_LIFE},
            posture="Proactive",
            within=SILENCE,
        ),
    ]
    deployments = [_deployment(recover, spec.name, parameters={"name": spec.name}, triggers=triggers, **options)]
    for flow in (getattr(flows, name) for name in flows.__all__):
        for model in spec.model_names.values():
            known = {"model": f"models:/{model}@champion", "name": model}
            if parameters := {key: known[key] for key in known.keys() & flow.parameters.properties.keys()}:
                deployments.append(_deployment(flow, model, parameters=parameters, **options))
    return deployments


def deploy(spec: Spec, work_pool: str) -> list[str]:
    """Puts a spec's deployments on a work pool, with the modules beside the spec. Returns their names."""
    with prefect_server():
        with get_client(sync_client=True) as client:
            try:
                client.read_work_pool(work_pool)
            except ObjectNotFound:
                pools = [pool.name for pool in client.read_work_pools()]
                raise InputError(f"there is no work pool {work_pool!r}; there are {pools}") from None
        environment = {"PREFECT_FLOWS_HEARTBEAT_FREQUENCY": str(HEARTBEAT_SECONDS)}
        if code := spec.folder and publish_code(spec.name, spec.folder):
            environment[CODE_VARIABLE] = code
        options = {"work_pool_name": work_pool, "job_variables": {"env": environment}}
        training = training_deployment(spec, **options)
        companions = companion_deployments(spec, cast(UUID, training.apply()), **options)
        for deployment in companions:
            deployment.apply()
    return [deployment.full_name for deployment in (training, *companions)]
