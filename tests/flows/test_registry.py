import base64
import io
import json
import shutil
import uuid
from pathlib import Path

import mlflow
import numpy as np
import onnx
import pytest
from PIL import Image
from prefect import get_client
from prefect.client.schemas.filters import ArtifactFilter
from processes import eventually
from recorded import events, versions
from troubled import offline_spec, online_spec

from policyline import flows
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.export import formats
from policyline.rllib_core.export.parity import ExportError
from policyline.rllib_core.training.spec_file import load_spec
from policyline.tasks.export import export_policy
from policyline.tasks.register import register_policy
from policyline.tasks.tracking.store import client

SIGNS = {"obs": np.float32([[-0.9], [0.9]])}


@pytest.fixture(scope="module")
def trained(tmp_path_factory, prefect_server):
    """A spec, and the result of the run that made its first champion."""
    spec = online_spec(tmp_path_factory.mktemp("spec"), f"Model_{uuid.uuid4().hex[:8]}")
    return spec, flows.train(spec)


def report(result):
    return mlflow.artifacts.load_text(f"runs:/{result['run_id']}/report.html")


def test_the_champion_loads_by_alias_and_its_onnx_file_runs_alone(trained, tmp_path):
    uri = f"models:/{trained[1]['name']}@champion"
    assert mlflow.pyfunc.load_model(uri).predict(SIGNS)["action"].tolist() == [0, 1]
    alone = shutil.copy(Path(mlflow.artifacts.download_artifacts(uri), "policy.onnx"), tmp_path)
    assert formats.load(Path(alone))(SIGNS)["action"].tolist() == [0, 1]


def test_a_version_records_its_spec_libraries_and_evidence(trained):
    spec, result = trained
    version = client().get_model_version(result["name"], 1)
    assert version.run_id == result["run_id"]
    assert version.tags["policyline.checkpoint"] == result["checkpoint_uri"]
    assert f"numpy=={np.__version__}" in version.tags["policyline.libraries"]
    evidence = json.loads(version.tags["policyline.decision.001"])["comparison"]
    assert evidence["challenger"]["low"] > evidence["rival"]["high"]
    carried = Path(mlflow.artifacts.download_artifacts(result["model_uri"]), "spec.json").read_text()
    assert json.loads(carried)["algorithm"] == load_spec(spec).model_dump(mode="json")["algorithm"]


def test_repeating_export_and_registration_adds_nothing(trained):
    spec, result = load_spec(trained[0]), trained[1]
    before = versions(spec.name)
    exported = export_policy(spec, result["run_id"], result["checkpoint_uri"], "default")
    again = register_policy(spec, result["run_id"], "default", exported, None)
    assert (again.model_uri, again.verdict, versions(spec.name)) == (result["model_uri"], "promoted", before)


@pytest.mark.parametrize("source", ["model_uri", "checkpoint_uri", "run_id"])
def test_export_writes_every_format_from_a_version_a_checkpoint_or_a_run(trained, tmp_path, source):
    model = f"runs:/{trained[1][source]}" if source == "run_id" else trained[1][source]
    result = flows.export(model, str(tmp_path), opset=18)
    assert {"policy.onnx", "policy.pt", "policy.pt2"} <= {Path(file).name for file in result["files"]}
    assert onnx.load(tmp_path / "policy.onnx").opset_import[0].version == 18
    assert formats.load(tmp_path / "policy.pt2")(SIGNS)["action"].tolist() == [0, 1]


def test_export_refuses_what_holds_no_policy_or_cannot_be_written_to(trained, tmp_path):
    spec, result = trained
    for model, out, message in [
        (str(tmp_path), tmp_path, "holds no policy"),
        (f"runs:/{result['run_id']}/checkpoints/1", tmp_path, "holds no policy"),
        (result["model_uri"], spec, "must be a folder"),
        (result["model_uri"], "memory://exports", "must be a folder"),
    ]:
        with pytest.raises(InputError, match=message):
            flows.export(model, str(out))


def test_a_failed_parity_check_registers_nothing(tmp_path, name, prefect_server, monkeypatch):
    load = formats.load
    monkeypatch.setattr(formats, "load", lambda path: lambda inputs: load(path)({**inputs, "obs": -inputs["obs"]}))
    with pytest.raises(ExportError, match=r"policy\.onnx does not act as the policy does"):
        flows.train(online_spec(tmp_path, name))
    assert versions(name) == []


def test_the_report_is_in_mlflow_and_in_prefect(trained):
    result = trained[1]
    key = f"{result['name'].lower().replace('_', '-')}-report"
    with get_client(sync_client=True) as prefect:
        artifact = prefect.read_artifacts(artifact_filter=ArtifactFilter(key={"any_": [key]}))[-1]
    assert f"{result['name']} version 1: promoted" in report(result)
    for text in (report(result), artifact.data):
        assert "Uniform policy" in text and f"load_model('{result['model_uri']}')" in text
        assert text.count("data:image/svg+xml") == 3
        assert "There is no clip" in text


def test_the_report_has_a_clip_where_the_env_renders(tmp_path, name, prefect_server):
    pytest.importorskip("pygame")
    page = report(flows.train(online_spec(tmp_path, name, rounds=1, env={"id": "CartPole-v1", "num_envs": 2})))
    gif = base64.b64decode(page.partition("data:image/gif;base64,")[2].partition('"')[0])
    assert Image.open(io.BytesIO(gif)).n_frames > 1


def test_a_version_trained_on_logs_records_them_and_exports_once_they_are_gone(tmp_path, name, prefect_server, caplog):
    result = flows.train(offline_spec(tmp_path, name))
    assert client().get_model_version(name, 1).tags["policyline.data_fingerprint"]
    assert "The loss on the training logs" in report(result)

    shutil.rmtree(tmp_path / "logs")
    assert flows.export(result["model_uri"], str(tmp_path / "out"))["max_error"] == 0
    assert "made-up observations only" in caplog.text


def test_people_promote_and_roll_back_and_each_move_is_announced(tmp_path, name, policyline):
    spec = online_spec(tmp_path, name)
    flows.train(spec)
    assert flows.train(spec, start_from="champion", overrides=["promotion.min_return=99"])["verdict"] == "rejected"
    assert client().get_model_version(name, 2).tags["policyline.parent"] == f"models:/{name}/1"
    assert flows.status(name).items() >= {"champion": 1, "challenger": 2}.items()

    assert flows.promote(name)["champion"] == 2
    status = policyline("rollback", name, "--reason", "It <misbehaved>", "--json")
    assert (status["champion"], status["versions"][1]["decisions"][-1]["reason"]) == (1, "It <misbehaved>")
    without_prefect = policyline("status", name, env={"PREFECT_API_URL": "nowhere"})
    assert "stays put until `policyline promote`" in without_prefect.stdout
    assert eventually(lambda: events("policyline.model.rolled-back", name))[0]["payload"]["version"] == 1


def test_an_unknown_model_is_bad_input(policyline):
    assert "no model is registered as 'absent'" in policyline("promote", "absent", status=2).stderr
