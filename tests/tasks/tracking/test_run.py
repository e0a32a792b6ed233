import http.server
import math
import threading
import time

import pytest
from processes import eventually

from policyline.tasks.tracking import run as run_module
from policyline.tasks.tracking.run import HEARTBEAT_TAG, TrainingRun
from policyline.tasks.tracking.store import client


def points(run_id, key):
    return sorted((point.step, point.value) for point in client().get_metric_history(run_id, key))


def write_state(folder):
    (folder / "state.safetensors").write_text("state")


def test_values_that_are_not_finite_are_left_out_and_odd_keys_are_kept(new_run):
    with TrainingRun(new_run()) as run:
        run.log_metrics({"return": math.nan, "loss": 1.0, "norm": math.inf}, 0)
        run.log_metrics({"return": 3.0, "agent[0]/../ret@10": 2.0}, 1)
    assert client().get_run(run.id).data.metrics == {"loss": 1.0, "return": 3.0, "agent_0_/_/ret_10": 2.0}
    assert points(run.id, "return") == [(1, 3.0)]


def test_more_points_than_one_request_holds_all_arrive(new_run):
    with TrainingRun(new_run()) as run:
        for step in range(700):
            run.log_metrics({"a": step, "b": step, "c": step}, step)
    assert points(run.id, "c") == [(step, step) for step in range(700)]


def test_the_spool_of_a_killed_process_is_delivered_once(new_run, home):
    killed = TrainingRun(new_run())
    killed.log_metrics({"loss": 1.0}, 1)
    killed._spool.send()
    killed.log_metrics({"loss": 2.0}, 2)
    with (home / "runs" / killed.id / "metrics-v1.jsonl").open("a") as spool:
        spool.write('[17, 3, {"lo')
    with TrainingRun(killed.id) as resumed:
        resumed.log_metrics({"loss": 3.0}, 3)
    assert points(killed.id, "loss") == [(1, 1.0), (2, 2.0), (3, 3.0)]
    assert not (home / "runs" / killed.id).exists()


@pytest.mark.parametrize(("error", "status"), [(RuntimeError, "FAILED"), (KeyboardInterrupt, "KILLED")])
def test_the_status_says_how_the_run_ended(new_run, error, status):
    with pytest.raises(error), TrainingRun(new_run()) as run:
        raise error
    assert client().get_run(run.id).info.status == status


def test_the_heartbeat_goes_on_during_a_long_upload(new_run, monkeypatch):
    monkeypatch.setattr(run_module, "SEND_SECONDS", 0.05)
    uploading, done = threading.Event(), threading.Event()
    with TrainingRun(new_run()) as run:
        monkeypatch.setattr(run.checkpoints, "send", lambda: (uploading.set(), done.wait()))
        try:
            uploading.wait()
            client().set_tag(run.id, HEARTBEAT_TAG, "silent")
            assert eventually(lambda: client().get_run(run.id).data.tags[HEARTBEAT_TAG].isdigit())
        finally:
            done.set()


@pytest.fixture
def tracking_server(home, monkeypatch):
    """MLflow's own REST app over the session's store. It is slow, and `down` makes it drop connections."""
    from mlflow.server import app, handlers

    store = client()._tracking_client.store
    monkeypatch.setattr(handlers, "_tracking_store", store)

    class Slow(http.server.BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if server.down:
                return
            time.sleep(0.2)
            reply = app.test_client().open(self.path, method=self.command, data=body, content_type="application/json")
            self.send_response(reply.status_code)
            self.end_headers()
            self.wfile.write(reply.data)

        do_GET = do_POST = answer

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Slow)
    server.down = False
    threading.Thread(target=server.serve_forever, daemon=True).start()
    server.use = lambda: monkeypatch.setenv(
        "MLFLOW_TRACKING_URI", f"http://someone:hunter2@127.0.0.1:{server.server_port}"
    )
    for variable in ("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD"):
        monkeypatch.setenv(variable, "")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setattr(run_module, "SEND_SECONDS", 0.05)
    yield server
    server.shutdown()


def test_an_outage_holds_nothing_up_and_loses_nothing(new_run, tracking_server, caplog):
    run_id = new_run()
    tracking_server.use()
    with TrainingRun(run_id) as run:
        run.log_metrics({"loss": 0.0}, 0)
        eventually(lambda: points(run_id, "loss"))
        tracking_server.down = True
        for step in range(1, 50):
            run.log_metrics({"loss": step}, step)
            run.checkpoints.save(write_state, step)
        eventually(lambda: "Cannot write to MLflow" in caplog.text)
        tracking_server.down = False
        assert run.flush() == f"runs:/{run_id}/checkpoints/49"
    assert points(run_id, "loss") == [(step, step) for step in range(50)]
    assert "hunter2" not in caplog.text


def test_work_that_never_reached_mlflow_stays_on_disk(new_run, tracking_server, monkeypatch):
    run_id = new_run()
    tracking_server.use()
    monkeypatch.setattr(run_module, "OUTAGE_SECONDS", 0.1)
    with pytest.raises(OSError, match=f"--resume {run_id}"), TrainingRun(run_id) as run:
        tracking_server.down = True
        run.log_metrics({"loss": 1.0}, 7)
        run.checkpoints.save(write_state, 7)
        run.flush()
    tracking_server.down = False
    with TrainingRun(run_id) as resumed:
        assert resumed.checkpoints.latest().name == "7"
    assert points(run_id, "loss") == [(7, 1.0)]
