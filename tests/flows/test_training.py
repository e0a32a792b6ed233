import json
from collections import Counter

import pytest
import recorded
from prefect.settings import PREFECT_RESULTS_PERSIST_BY_DEFAULT, temporary_settings
from processes import eventually
from troubled import ROUND_STEPS, online_spec

from policyline import flows
from policyline.rllib_core.errors import InputError, TrainingError
from policyline.rllib_core.training.spec_file import load_spec
from policyline.tasks.tracking.store import client, download

pytestmark = pytest.mark.usefixtures("prefect_server")


def test_every_round_really_runs_its_stages_even_with_persistence_on(tmp_path, name, caplog):
    with temporary_settings({PREFECT_RESULTS_PERSIST_BY_DEFAULT: True}):
        result = flows.train(load_spec(online_spec(tmp_path, name, rounds=3), []))

    (run,) = recorded.runs(name)
    assert (result["steps"], result["model_uri"]) == (3 * ROUND_STEPS, f"models:/{name}/1")
    assert run.info.status == "FINISHED"
    assert run.data.params["algorithm.learning_rate"] == "0.03"
    assert run.data.metrics["seconds/learn"] > 0
    assert "(http://127.0.0.1:4200/runs/" in run.data.tags["mlflow.note.content"]
    assert "HashError" not in caplog.text

    def completed():
        tasks = recorded.task_runs(run)
        return Counter(task.name.rpartition("-")[0] for task in tasks if task.state_name == "Completed")

    eventually(lambda: all(completed()[stage] == 3 for stage in ("sample", "load", "learn", "checkpoint")))


@pytest.mark.parametrize(("fault_at", "step"), [(20, 0), (56, ROUND_STEPS)])
def test_a_failed_round_is_retried_from_the_checkpoint(tmp_path, name, caplog, fault_at, step):
    (tmp_path / "raise-once").touch()
    result = flows.train(online_spec(tmp_path, name, rounds=3, fault_at=fault_at))
    assert f"Trying again from step {step}" in caplog.text
    assert result["steps"] == 3 * ROUND_STEPS
    assert recorded.versions(name) == [1]


def test_a_nan_stops_the_run_by_name_and_leaves_the_checkpoint(tmp_path, name):
    (tmp_path / "nan").touch()
    with pytest.raises((TrainingError, InputError), match=r"reward"):
        flows.train(online_spec(tmp_path, name, rounds=3, fault_at=56))

    (run,) = recorded.runs(name)
    assert run.info.status == "FAILED"
    assert recorded.versions(name) == []
    (event,) = eventually(lambda: recorded.events("policyline.run.failed", run.info.run_name))
    assert "reward" in event["payload"]["message"]

    assert run.data.tags["policyline.checkpoint"].endswith(f"/{ROUND_STEPS}")
    (tmp_path / "nan").unlink()
    assert flows.train(resume=run.info.run_id)["steps"] == 3 * ROUND_STEPS
    assert [run.info.status for run in recorded.runs(name)] == ["FINISHED"]


def test_a_resume_keeps_earlier_overrides_records_new_ones_and_refuses_a_cut_off_file(tmp_path, home, name):
    spec = online_spec(tmp_path, name)
    run_id = flows.train(spec, ["algorithm.gamma=0.5"])["run_id"]

    with pytest.raises(InputError):
        flows.train(spec, ["network.hidden=[4]"], resume=run_id)
    assert client().get_run(run_id).info.status == "FINISHED"

    result = flows.train(spec, ["algorithm.learning_rate=0.001"], total_steps=3 * ROUND_STEPS, resume=run_id)
    assert (result["run_id"], result["steps"]) == (run_id, 3 * ROUND_STEPS)
    assert client().get_run(run_id).data.tags["policyline.changed.algorithm.learning_rate"] == "0.001"
    settings = json.loads(download(f"runs:/{run_id}/spec.json", tmp_path).read_text())
    assert (settings["algorithm"]["gamma"], settings["network"]["hidden"]) == (0.5, [8])

    (state,) = home.glob(f"artifacts/{name}/{run_id}/artifacts/checkpoints/*/state.safetensors")
    state.write_bytes(state.read_bytes()[:-100])
    with pytest.raises(InputError, match="checkpoint"):
        flows.train(resume=run_id)


def test_start_from_champion_is_scratch_until_there_is_one(tmp_path, name):
    spec = online_spec(tmp_path, name, rounds=8, start_from="champion")
    first = flows.train(spec)
    assert first["verdict"] == "promoted"

    second = flows.train(spec, ["algorithm.learning_rate=1e-9"], seed=1, total_steps=ROUND_STEPS)
    parents = [json.loads(run.data.tags["policyline.parents"]) for run in recorded.runs(name)]
    assert parents == [{}, {"default": first["model_uri"]}]
    assert second["mean_return"] > 3.3  # Chance earns 2.


@pytest.mark.parametrize(
    "change",
    ["algorithm.gama=0.9", "algorithm.gamma=1.5", "start_from=models:/nobody/1", "env.kwargs.token=x"],
)
def test_bad_input_fails_before_an_mlflow_run_exists(tmp_path, name, change):
    with pytest.raises(InputError):
        flows.train(online_spec(tmp_path, name), [change])
    assert recorded.runs(name) == []
