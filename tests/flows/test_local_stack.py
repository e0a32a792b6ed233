"""`policyline up` as a whole: its scheduler, its runner and both UIs."""

import json
import os
import re
import shutil
import signal
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import pytest
import recorded
from prefect import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.settings import PREFECT_API_URL, temporary_settings
from prefect.states import Cancelling
from prefect.workers.process import ProcessWorker
from processes import alive, descendants, eventually, started
from troubled import ROUND_STEPS, online_spec

from policyline.tasks.tracking.registry import champion_uri, fetch_policy

pytestmark = pytest.mark.slow
TEMPLATE = ProcessWorker.get_default_base_job_template()


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("POLICYLINE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "home" / "prefect"))


@contextmanager
def up(spec):
    folder = spec.parent
    with started("up", spec, "--prefect-port=0", "--mlflow-port=0", cwd=folder) as process:
        eventually(lambda: "Ctrl-C" in (folder / "stdout").read_text() or process.poll() is not None)
        prefect, mlflow = re.findall(r"http://127.0.0.1:\d+", (folder / "stdout").read_text())
        with temporary_settings({PREFECT_API_URL: f"{prefect}/api"}), get_client(sync_client=True) as client:
            yield SimpleNamespace(process=process, prefect=prefect, mlflow=mlflow, client=client)


def trigger(stack, name):
    deployment = stack.client.read_deployment_by_name(f"train/{name}")
    return stack.client.create_flow_run_from_deployment(deployment.id).id


def reaches(flow_run_id, state, seconds=90):
    eventually(lambda: recorded.flow_run(flow_run_id).state_name == state, seconds=seconds, every=0.5)


def flow_process(stack, flow_run_id):
    return next(
        child
        for child in psutil.Process(stack.process.pid).children()
        if child.environ().get("PREFECT__FLOW_RUN_ID") == str(flow_run_id)
    )


def stop(stack, how):
    children = descendants(stack.process)
    os.kill(stack.process.pid, how)
    assert stack.process.wait(120) == 0
    eventually(lambda: not alive(children), seconds=30)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_run_started_from_the_form_appears_as_a_version_in_mlflow(tmp_path, name):
    from playwright.sync_api import expect, sync_playwright

    with up(online_spec(tmp_path, name, seed=5)) as stack, sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )
        page = browser.new_page(viewport={"width": 1400, "height": 1200})
        page.set_default_timeout(60_000)
        deployment = stack.client.read_deployment_by_name(f"train/{name}")
        page.goto(f"{stack.prefect}/deployments/deployment/{deployment.id}")
        page.get_by_role("button", name="Run", exact=True).click()
        page.get_by_text("Custom run").click()
        field = page.get_by_text("total_steps").first.locator("xpath=following::input[1]")
        expect(field).to_have_value(str(2 * ROUND_STEPS))
        field.fill(str(3 * ROUND_STEPS))
        page.get_by_role("button", name="Submit").click()

        (run,) = eventually(lambda: recorded.runs(name))
        reaches(recorded.flow_run_of(run).id, "Completed")
        params = recorded.runs(name)[0].data.params
        assert (params["total_steps"], params["seed"], params["network.hidden"]) == ("192", "5", "[8]")

        artifacts = {artifact.type: artifact.data for artifact in stack.client.read_artifacts()}
        assert artifacts["progress"] == 100
        assert any(f"{stack.mlflow}/#/" in str(artifact.data) for artifact in stack.client.read_artifacts())
        assert stack.prefect in run.data.tags["mlflow.note.content"]

        page.goto(f"{stack.mlflow}/#/models/{name}")
        expect(page.get_by_role("link", name="Version 1")).to_be_visible(timeout=120_000)
        browser.close()
        stop(stack, signal.SIGINT)


def test_a_schedule_fires_twice_and_the_second_run_continues_with_a_new_seed(tmp_path, name):
    with up(online_spec(tmp_path, name, rounds=8, schedule={"cron": "* * * * *"})) as stack:
        eventually(lambda: [run.info.status for run in recorded.runs(name)][:2] == ["FINISHED"] * 2, 240, 1)
        stop(stack, signal.SIGTERM)
    first, second = recorded.runs(name)[:2]
    assert json.loads(second.data.tags["policyline.parents"]) == {"default": f"models:/{name}/1"}
    assert first.data.params["seed"] != second.data.params["seed"]


def test_a_cancelled_run_saves_and_a_crashed_one_resumes_by_itself(tmp_path, name):
    (tmp_path / "slow").touch()
    with up(online_spec(tmp_path, name, rounds=20)) as stack:
        cancelled = trigger(stack, name)
        run_id = eventually(lambda: recorded.checkpointed(name)).info.run_id
        process = flow_process(stack, cancelled)
        stack.client.set_flow_run_state(cancelled, Cancelling())
        reaches(cancelled, "Cancelled")
        eventually(lambda: not alive([process]))
        assert (recorded.runs(name)[0].info.status, champion_uri(name)) == ("KILLED", None)
        assert fetch_policy(f"runs:/{run_id}").folder.exists()

        crashed = trigger(stack, name)
        eventually(lambda: len(recorded.runs(name)) == 2 and recorded.checkpointed(name))
        flow_process(stack, crashed).kill()
        (tmp_path / "slow").unlink()
        reaches(crashed, "Completed")
        assert recorded.flow_run(crashed).run_count == 2
        assert [run.info.status for run in recorded.runs(name)] == ["KILLED", "FINISHED"]
        assert recorded.versions(name) == [1]


def test_ctrl_c_on_the_stack_ends_its_runs_cleanly(tmp_path, name):
    (tmp_path / "slow").touch()
    with up(online_spec(tmp_path, name, rounds=1000)) as stack:
        trigger(stack, name)
        eventually(lambda: recorded.checkpointed(name))
        children = descendants(stack.process)
        os.killpg(stack.process.pid, signal.SIGINT)
        assert stack.process.wait(120) == 0
        eventually(lambda: not alive(children), seconds=30)
    assert [run.info.status for run in recorded.runs(name)] == ["KILLED"]
    assert "Traceback" not in (tmp_path / "stderr").read_text()


def test_a_run_that_died_with_its_runner_is_resumed_when_the_stack_is_back(tmp_path, name):
    (tmp_path / "slow").touch()
    spec = online_spec(tmp_path, name, rounds=20)
    with up(spec) as stack:
        zombie = trigger(stack, name)
        eventually(lambda: recorded.checkpointed(name))
        children = descendants(stack.process)
        flow_process(stack, zombie).kill()
        stack.process.kill()
    eventually(lambda: not alive(children))
    (tmp_path / "slow").unlink()

    with up(spec) as stack:
        reaches(zombie, "Completed")
        history = [state.name for state in stack.client.read_flow_run_states(zombie)]
    assert history.count("Crashed") == 1
    assert [run.info.status for run in recorded.runs(name)] == ["FINISHED"]


def test_a_worker_gets_the_code_and_its_successor_notices_that_it_died(tmp_path, name):
    for folder in ("server", "author", "worker"):
        (tmp_path / folder).mkdir()
    spec = online_spec(tmp_path / "author", name, rounds=20)
    (tmp_path / "author" / "slow").touch()

    with up(online_spec(tmp_path / "server", "unrelated")) as stack:
        shared = os.environ | {"PREFECT_API_URL": f"{stack.prefect}/api", "MLFLOW_TRACKING_URI": stack.mlflow}
        stack.client.create_work_pool(WorkPoolCreate(name="policyline", type="process", base_job_template=TEMPLATE))
        with started("deploy", spec, cwd=spec.parent, env=shared) as deploy:
            assert deploy.wait(240) == 0
        (tmp_path / "author" / "troubled.py").unlink()

        def worker(home):
            environment = shared | {
                "POLICYLINE_HOME": str(tmp_path / home),
                "PREFECT_WORKER_QUERY_SECONDS": "2",
            }
            return started(
                "worker",
                "start",
                "--pool=policyline",
                module="prefect",
                cwd=tmp_path / "worker",
                env=environment,
            )

        with worker("first home") as first:
            zombie = trigger(stack, name)
            eventually(lambda: recorded.checkpointed(name))
            for process in [first, *descendants(first)]:
                process.kill()
        (tmp_path / "author" / "slow").unlink()
        with worker("second home"):
            reaches(zombie, "Completed", seconds=240)
        assert recorded.flow_run(zombie).run_count == 2
    assert [run.info.status for run in recorded.runs(name)] == ["FINISHED"]
