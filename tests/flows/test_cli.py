import json
import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress

import pytest
import recorded
import torch
from prefect import get_client
from processes import alive, descendants, eventually, started
from troubled import ROUND_STEPS, online_spec

from policyline.flows.commands.train import _summary
from policyline.tasks.tracking.registry import champion_uri, fetch_policy


def flow_runs():
    with get_client(sync_client=True) as client:
        return client.request("POST", "/flow_runs/count", json={}).json()


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "policyline.flows.cli", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "train" in done.stdout
    assert not imported & {"torch", "prefect", "mlflow", "numpy", "pydantic"}


def test_json_is_all_that_standard_output_holds(policyline, tmp_path, name):
    spec = online_spec(tmp_path, name)
    with (tmp_path / "troubled.py").open("a") as module:
        module.write("\nimport os\nos.write(1, b'Simulator 1.0 ready')\n")
    result = policyline("train", spec.name, "total_steps=1.28e2", "--json")
    assert result.keys() >= {"run_id", "model_uri", "steps", "mean_return", "verdict"}
    assert result["seconds"].keys() >= {"startup", "compile", "sample", "load", "learn", "evaluate", "export"}
    assert result["steps"] == 128
    assert recorded.runs(name)[0].data.metrics["seconds/startup"] == result["seconds"]["startup"]

    summary = _summary(result | {"bottleneck": "all_reduce"})
    assert "limited by the learners' all-reduce" in summary
    assert not re.search(r"\b(wait|rounds|all_reduce) \d", summary)
    assert summary.endswith("UIs:\n  policyline up")


@pytest.mark.slow
def test_a_terminal_is_told_each_stage(prefect_server, tmp_path, name):
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "policyline.flows.cli", "train", online_spec(tmp_path, name, rounds=1), "--json"]
    environment = os.environ | prefect_server.client_settings
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        with os.fdopen(screen, "rb", buffering=0) as output, suppress(OSError):  # Linux ends a terminal with an error.
            while chunk := output.read(4096):
                shown += chunk
        assert json.load(process.stdout)["steps"] == ROUND_STEPS
    print(shown.decode())
    assert re.search(rb"(?s)^Starting up.*Preparing.*100%.*Exporting.*Evaluating.*Registering", shown)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["evaluate", "uniform", "env.id=CartPole-v1", "evaluation.gama=0.9"], "gama"),
        pytest.param(
            ["collect", "uniform", "--episodes=1", "--out=x", "--spec=no.yaml"], "no.yaml", marks=pytest.mark.slow
        ),
        pytest.param(["inspect", "absent.csv"], "absent.csv", marks=pytest.mark.slow),
    ],
)
def test_a_mistyped_setting_or_path_leaves_no_failed_run(policyline, arguments, cause):
    before = flow_runs()
    assert cause in policyline(*arguments, status=2).stderr
    assert flow_runs() == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.yaml"], "missing.yaml"),
        (["spec.yaml", "algorithm.gama=0.9"], "gama"),
        (["spec.yaml", "env.id=Nowhere-v0"], "Nowhere"),
        pytest.param(
            ["spec.yaml", "resources.device=cuda"],
            "cuda",
            marks=[pytest.mark.slow, pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")],
        ),
        pytest.param(["--resume", "0" * 32], "no run", marks=pytest.mark.slow),
    ],
)
def test_bad_input_is_one_message_and_creates_no_run(policyline, tmp_path, name, arguments, cause):
    online_spec(tmp_path, name)
    before = flow_runs()
    done = policyline("train", *arguments, status=2)
    assert done.stderr.startswith("error: ")
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
    assert (done.stdout, recorded.runs(name), flow_runs()) == ("", [], before)


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["learning", "writing a checkpoint", "sampling on Ray"])
def test_ctrl_c_saves_stops_every_child_and_marks_the_run(prefect_server, policyline, home, tmp_path, name, moment):
    spec = online_spec(tmp_path, name, rounds=100_000, resources={"samplers": int(moment == "sampling on Ray")})
    with started("train", spec, cwd=tmp_path, env=prefect_server.client_settings) as process:
        run_id = eventually(lambda: recorded.checkpointed(name)).info.run_id
        children = descendants(process)
        if moment == "writing a checkpoint":
            eventually((home / "runs" / run_id / "checkpoints" / "partial").exists, every=0)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(120) == 1
    eventually(lambda: not alive(children), seconds=10)

    (run,) = recorded.runs(name)
    assert (run.info.status, recorded.flow_run_of(run).state_name) == ("KILLED", "Cancelled")
    assert champion_uri(name) is None
    assert fetch_policy(f"runs:/{run_id}").folder.exists()
    steps = int(run.data.tags["policyline.checkpoint"].rpartition("/")[2]) + ROUND_STEPS
    resumed = policyline("train", "--resume", run_id, f"total_steps={steps}", "resources.samplers=0", "--json")
    assert (resumed["run_id"], resumed["steps"]) == (run_id, steps)


@pytest.mark.slow
def test_four_first_runs_at_once_in_an_empty_home_all_succeed(tmp_path):
    folders = [tmp_path / str(index) for index in range(4)]
    environment = {"POLICYLINE_HOME": str(tmp_path / "home"), "PREFECT_HOME": str(tmp_path / "home/prefect")}
    with ExitStack() as stack:
        processes = []
        for folder, name in zip(folders, ("same", "same", "other", "third"), strict=True):
            folder.mkdir()
            command = started("train", online_spec(folder, name), "--json", cwd=folder, env=environment)
            processes.append(stack.enter_context(command))
        assert [process.wait(900) for process in processes] == [0] * 4
    models = {json.loads((folder / "stdout").read_text())["model_uri"] for folder in folders}
    assert models == {"models:/same/1", "models:/same/2", "models:/other/1", "models:/third/1"}
