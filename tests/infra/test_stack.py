"""The whole pipeline on the compose file's services: `make test-stack`."""

import json
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest
import s3fs
import yaml
from compose_stack import PATH, ROOT, running_stack
from processes import eventually

pytestmark = pytest.mark.slow

QUICK = {"network": {"hidden": [8]}, "promotion": {"margin": 1000}, "export": {"clip": False}}
SPECS = [
    {
        "name": "online",
        "total_steps": 64,
        "env": {"id": "own_env:Pole", "num_envs": 2},
        "algorithm": {"kind": "ppo", "rollout_length": 16, "minibatch_size": 16},
        "resources": {"samplers": 2, "sampler_timeout": 600},
        "evaluation": {"episodes": 40, "validations": 0},
    },
    {
        "name": "offline",
        "total_steps": 8,
        "data": {"path": "s3://logs/cartpole"},
        "env": "CartPole-v1",
        "algorithm": {"kind": "bc", "minibatch_size": 16, "updates": 4},
        "evaluation": {"episodes": 40, "validations": 0},
    },
]
OWN_ENV = """
from gymnasium.envs.classic_control import CartPoleEnv

class Pole(CartPoleEnv):
    pass
"""
CONSUMER = """
import json, sys
sys.modules.update(dict.fromkeys(["policyline", "torch", "boto3"]))
ports = set()
sys.addaudithook(lambda event, arguments: event == "socket.connect" and ports.add(arguments[1][1]))
import mlflow.pyfunc
models = [mlflow.pyfunc.load_model(f"models:/{name}@champion") for name in sys.argv[1:]]
print(json.dumps([[model.predict({"obs": [[0, 0, 0.1, 0]]})["action"].item() for model in models], list(ports)]))
"""
CENSUS = """
import json
from policyline.rllib_core.cluster import connected
with connected() as ray:
    print(json.dumps([len(ray.nodes()), len(ray._private.state.actors())]))
"""


def run(*command, env, cwd=None):
    done = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def stack():
    with running_stack() as stack:
        yield stack


@pytest.fixture(scope="module")
def worker(stack):
    return stack.environment("worker")


@pytest.fixture(scope="module")
def store(worker):
    keys = {"key": worker["AWS_ACCESS_KEY_ID"], "secret": worker["AWS_SECRET_ACCESS_KEY"]}
    region = {"region_name": worker["AWS_DEFAULT_REGION"]}
    return s3fs.S3FileSystem(endpoint_url=worker["AWS_ENDPOINT_URL"], client_kwargs=region, **keys)


@pytest.fixture(scope="module")
def trained(stack, worker, store, tmp_path_factory):
    """Deploys both specs from a folder that is then gone, and has the worker train them."""
    run("ensure-bucket", "logs", env=worker)
    store.put(str(ROOT / "tests/fixtures/v1/dataset"), "logs/cartpole", recursive=True)
    folder = tmp_path_factory.mktemp("specs")
    (folder / "own_env.py").write_text(OWN_ENV)
    for spec in SPECS:
        (folder / f"{spec['name']}.yaml").write_text(yaml.safe_dump(spec | QUICK))

    login = tuple(worker["PREFECT_API_AUTH_STRING"].split(":"))
    with httpx.Client(base_url=worker["PREFECT_API_URL"], auth=login, timeout=120) as prefect:
        eventually(lambda: stack.check_running() or prefect.get("/work_pools/policyline").is_success, 600, 1)
        author = {key: value for key, value in worker.items() if key.startswith(("PREFECT_", "MLFLOW_", "PATH"))}
        run("policyline", "deploy", "online.yaml", "offline.yaml", env=author | {"HOME": str(folder)}, cwd=folder)
        folder.rename(folder.with_name("moved"))

        def trigger(name):
            deployment = prefect.get(f"/deployments/name/train/{name}").raise_for_status().json()["id"]
            return prefect.post(f"/deployments/{deployment}/create_flow_run", json={}).raise_for_status().json()["id"]

        def final_state(flow_run):
            stack.check_running()
            state = prefect.get(f"/flow_runs/{flow_run}").raise_for_status().json()["state"]
            return state["type"] in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED") and state

        for flow_run in [trigger(spec["name"]) for spec in SPECS]:
            state = eventually(lambda flow_run=flow_run: final_state(flow_run), 900, 1)
            assert state["type"] == "COMPLETED", state["message"]


def test_a_reader_with_only_the_tracking_url_and_a_password_loads_the_champions(trained, worker, tmp_path):
    url, reader = worker["MLFLOW_TRACKING_URI"], {"username": "reader", "password": "reads-the-champion"}
    admin = worker["MLFLOW_TRACKING_USERNAME"], worker["MLFLOW_TRACKING_PASSWORD"]
    httpx.post(f"{url}/api/2.0/mlflow/users/create", json=reader, auth=admin, timeout=120).raise_for_status()
    env = {f"MLFLOW_TRACKING_{key.upper()}": value for key, value in reader.items()}
    env |= {"MLFLOW_TRACKING_URI": url, "HOME": str(tmp_path), "DO_NOT_TRACK": "1", "ORT_DISABLE_TELEMETRY": "1"}
    actions, ports = json.loads(run(sys.executable, "-c", CONSUMER, "online", "offline", env=env, cwd=tmp_path))
    assert len(actions) == 2 and set(actions) <= {0, 1}
    assert ports == [httpx.URL(url).port], "outside the stack's network, the S3 store has another address"

    alias, login = {"name": "online", "alias": "champion", "version": "1"}, tuple(reader.values())
    moved = httpx.post(f"{url}/api/2.0/mlflow/registered-models/alias", json=alias, auth=login, timeout=120)
    assert moved.status_code == 403


def test_no_credential_reaches_a_database_an_artifact_or_a_log(trained, stack, store):
    login = {key: value for key, value in stack.environment("mlflow").items() if key.startswith("PG")}
    kept = {name: run("pg_dump", name, env=login | {"PATH": PATH}).encode() for name in ("prefect", "mlflow")}
    kept |= store.cat(store.find("artifacts"))
    kept |= {log.name: log.read_bytes() for log in stack.folder.glob("*.log")}
    assert b"s3://logs/cartpole" in kept["prefect"] and b"policyline.data_fingerprint" in kept["mlflow"]
    assert {"MLmodel", "spec.json", "checkpoint.json", "report.html"} <= {Path(place).name for place in kept}
    leaks = [
        (name, place) for name, secret in stack.secrets.items() for place in kept if secret.encode() in kept[place]
    ]
    assert not leaks


def test_the_servers_refuse_a_client_without_credentials(trained, stack, worker):
    for url, status in {
        f"{worker['PREFECT_API_URL']}/work_pools/policyline": 401,
        f"{worker['MLFLOW_TRACKING_URI']}/api/2.0/mlflow/registered-models/search": 401,
        f"{worker['AWS_ENDPOINT_URL']}/artifacts": 403,
    }.items():
        assert httpx.get(url, timeout=120).status_code == status, url


def test_the_samplers_ran_on_the_cluster(trained, worker):
    nodes, actors = json.loads(run("python", "-c", CENSUS, env=worker))
    assert (nodes, actors) == (3, 2)


def test_every_process_listens_on_loopback_alone(trained, stack):
    ours = {process.pid for process in stack.family()}
    listening = {each.laddr.ip for each in psutil.net_connections() if each.pid in ours and each.status == "LISTEN"}
    assert listening and listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
