"""Deployments on the session's server. No runner is polling, so each test starts its runs itself."""

import json
import os
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
import recorded
from prefect import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.exceptions import ObjectNotFound, PrefectHTTPStatusError
from prefect.flow_engine import run_flow
from prefect.states import Crashed, Running, Scheduled
from processes import eventually
from troubled import ROUND_STEPS, offline_spec, online_spec, write_log

from policyline import flows
from policyline.flows import deployments, recovery
from policyline.flows.plan import make_plan
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.training.spec_file import load_spec


@pytest.fixture
def client(prefect_server):
    with get_client(sync_client=True) as client:
        yield client


def deployed(path):
    return deployments.training_deployment(load_spec(path, [])).apply()


def tick(client, deployment_id, minutes_ago):
    """A run as the scheduler makes them. The API has no way to mark one, so this marks it in the database."""
    due = datetime.now(UTC) - timedelta(minutes=minutes_ago)
    run = client.create_flow_run_from_deployment(deployment_id, state=Scheduled(scheduled_time=due))
    with (
        closing(sqlite3.connect(f"{os.environ['PREFECT_HOME']}/prefect.db", timeout=60)) as database,
        database,
    ):
        database.execute("UPDATE flow_run SET auto_scheduled = 1 WHERE id = ?", [str(run.id)])
    return client.read_flow_run(run.id)


def execute(run):
    return run_flow(flows.train, flow_run=run, parameters=run.parameters)


def test_changing_one_field_of_the_form_keeps_the_rest(client, tmp_path, name):
    path = online_spec(tmp_path, name, seed=7)
    deployment = client.read_deployment(deployed(path))
    fields = deployment.parameter_openapi_schema["properties"]
    assert all(field["description"] for field in fields.values())
    assert (deployment.parameters["seed"], deployment.parameters["learning_rate"]) == (7, 0.03)

    form = client.create_flow_run_from_deployment(deployment.id, parameters={"gamma": 0.5}).parameters
    assert make_plan(form.pop("spec"), form=form).spec == load_spec(path, ["algorithm.gamma=0.5"])


@pytest.mark.parametrize("parameters", [{"gamma": 1.5}, {"total_steps": "many"}, {"gama": 0.5}])
def test_the_server_refuses_a_bad_field_before_a_run_exists(client, tmp_path, name, parameters):
    deployment_id = deployed(online_spec(tmp_path, name))
    with pytest.raises(PrefectHTTPStatusError, match="409"):
        client.create_flow_run_from_deployment(deployment_id, parameters=parameters)


@pytest.mark.parametrize(
    "parameters",
    [
        {"spec": {"name": "a", "env": {"id": "CartPole-v1", "kwargs": {"password": "hunter2"}}}},
        {"overrides": ["env.kwargs={token: hunter2}", "env.kwargs={}"]},
    ],
)
def test_prefect_keeps_no_credential_given_in_python_or_in_the_form(client, tmp_path, name, parameters):
    with pytest.raises(InputError, match="looks like a credential"):
        flows.train(parameters.get("spec"), overrides=parameters.get("overrides"))
    run = client.create_flow_run_from_deployment(deployed(online_spec(tmp_path, name)), parameters=parameters)
    with pytest.raises(InputError, match="looks like a credential"):
        execute(run)
    assert recorded.flow_run(run.id).state.is_failed()
    assert "hunter2" not in client.request("POST", "/flow_runs/filter", json={"sort": "EXPECTED_START_TIME_DESC"}).text


def test_of_ten_missed_ticks_only_the_newest_trains(client, tmp_path, name):
    deployment_id = deployed(online_spec(tmp_path, name, rounds=1))
    ticks = [tick(client, deployment_id, minutes) for minutes in range(10, 0, -1)]
    by_hand = client.create_flow_run_from_deployment(deployment_id)

    execute(ticks[0])
    for missed in (recorded.flow_run(run.id).state for run in ticks[:-1]):
        assert missed.name == "Skipped"
        assert "later tick" in missed.message
    assert recorded.flow_run(by_hand.id).state.is_scheduled()
    assert recorded.runs(name) == []

    assert execute(ticks[-1])["seed"] != 0
    assert recorded.runs(name)[0].data.params["start_from"] == "champion"


def test_an_old_tick_is_not_resumed_after_a_newer_run_has_finished(client, tmp_path, name):
    path = online_spec(tmp_path, name, fault_at=40)
    old = tick(client, deployed(path), 5)
    (tmp_path / "nan").touch()
    with pytest.raises(Exception, match="reward"):
        execute(old)
    (tmp_path / "nan").unlink()
    flows.train(path)

    client.set_flow_run_state(old.id, Scheduled())
    assert "began after this one" in execute(recorded.flow_run(old.id))["skipped"]
    assert recorded.versions(name) == [1]


def test_a_retry_goes_on_in_the_same_mlflow_run_with_the_same_seed(client, tmp_path, name):
    run = tick(client, deployed(online_spec(tmp_path, name, fault_at=40)), 1)
    (tmp_path / "nan").touch()
    with pytest.raises(Exception, match="reward"):
        execute(run)
    (tmp_path / "nan").unlink()

    client.set_flow_run_state(run.id, Scheduled())
    result = execute(recorded.flow_run(run.id))
    (tracked,) = recorded.runs(name)
    assert (result["steps"], str(result["seed"])) == (2 * ROUND_STEPS, tracked.data.params["seed"])


def test_a_scheduled_offline_run_waits_for_new_data(client, tmp_path, name):
    deployment_id = deployed(offline_spec(tmp_path, name))
    first = execute(tick(client, deployment_id, 3))
    assert execute(tick(client, deployment_id, 2)) == {"skipped": f"no new data since run {first['run_id']}"}
    write_log(tmp_path / "logs" / "second.csv", seed=1)
    assert execute(tick(client, deployment_id, 1))["model_uri"] == f"models:/{name}/2"


def test_a_crashed_run_is_resumed_three_times_and_no_more(client, tmp_path, name):
    run = client.create_flow_run_from_deployment(deployed(online_spec(tmp_path, name)))
    states = []
    for _ in range(4):
        client.set_flow_run_state(run.id, Running(), force=True)
        client.set_flow_run_state(run.id, Crashed(), force=True)
        recovery.resume_crashed(name, run.id)
        states.append(recorded.flow_run(run.id).state_name)
    assert states == ["AwaitingRetry"] * 3 + ["Crashed"]
    eventually(lambda: recorded.events("policyline.run.failed", run.name))


def test_deploying_again_keeps_an_operators_pause(client, tmp_path, name):
    path = online_spec(tmp_path, name, schedule={"cron": "0 2 * * *", "timezone": "Europe/Oslo"})
    deployment_id = deployed(path)
    client.pause_deployment(deployment_id)
    deployment = client.read_deployment(deployed(path))
    assert deployment.paused
    (schedule,) = deployment.schedules
    assert (schedule.schedule.cron, schedule.schedule.timezone) == ("0 2 * * *", "Europe/Oslo")


def test_deploy_fills_a_work_pool_and_names_a_missing_one(client, tmp_path, name):
    spec = load_spec(online_spec(tmp_path, name), [])
    with pytest.raises(InputError, match="no work pool"):
        deployments.deploy(spec, name)
    client.create_work_pool(WorkPoolCreate(name=name, type="process"))
    names = deployments.deploy(spec, name)
    assert {f"{flow}/{name}" for flow in ("train", "recover", "evaluate", "rollback")} <= set(names)
    evaluate = client.read_deployment_by_name(f"evaluate/{name}")
    assert (evaluate.work_pool_name, evaluate.parameters) == (name, {"model": f"models:/{name}@champion"})
    assert "POLICYLINE_CODE" in json.dumps(evaluate.job_variables)


@pytest.mark.slow
def test_deploy_refuses_an_unknown_environment_but_leaves_gpus_and_logs_to_the_workers(
    client, policyline, home, tmp_path, name
):
    client.create_work_pool(WorkPoolCreate(name=name, type="process"))
    theirs = "data: {path: on-the-workers/}, resources: {device: cuda}"
    (tmp_path / "good.yaml").write_text(f"{{name: {name}, env: CartPole-v1, {theirs}}}")
    (tmp_path / "bad.yaml").write_text("{name: bad, env: Nowhere-v0}")
    shared = {"MLFLOW_TRACKING_URI": f"sqlite:///{home}/mlflow.db"}
    assert "Nowhere" in policyline("deploy", "good.yaml", "bad.yaml", "--work-pool", name, status=2, env=shared).stderr
    with pytest.raises(ObjectNotFound):
        client.read_deployment_by_name(f"train/{name}")


def test_data_that_arrived_before_a_resume_is_still_new_to_the_schedule(client, tmp_path, name):
    path = offline_spec(tmp_path, name, total_steps=8)
    run_id = flows.train(path)["run_id"]
    write_log(tmp_path / "logs" / "second.csv", seed=1)
    assert flows.train(resume=run_id)["model_uri"] == f"models:/{name}/1"
    assert execute(tick(client, deployed(path), minutes_ago=1)).get("model_uri") == f"models:/{name}/2"
