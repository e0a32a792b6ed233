"""Runs policyline and its peers as processes, each peer in a virtual environment that is made on first use."""

import json
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

HERE = Path(__file__).resolve().parent
POLICYLINE = Path(sys.executable).with_name("policyline")
VENVS = Path(os.environ.get("POLICYLINE_PEERS", HERE / ".peers"))
REQUIREMENTS = {
    "sb3": ["stable-baselines3==2.9.*", "sb3-contrib==2.9.*", "sbx-rl==0.28.*", "gymnasium[mujoco,box2d]", "onnx"],
    "rllib": ["ray[rllib]==2.61.*", "gymnasium[mujoco]", "pettingzoo"],
    "d3rlpy": ["d3rlpy==2.8.*"],
}


def python_of(family):
    folder = VENVS / family
    if not (folder / "ready").exists():
        print(f"Installing {family}", file=sys.stderr)
        venv.create(folder, with_pip=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", "torch==2.13.0", *REQUIREMENTS[family]], check=True)
        (folder / "ready").touch()
    return folder / "bin/python"


def run(command, **environment):
    """What `command` prints, when it `began`, its `wall` seconds, and the `megabytes` of its largest process."""
    with tempfile.NamedTemporaryFile("r") as measured:
        metered = [sys.executable, HERE / "meter.py", measured.name, *map(str, command)]
        done = subprocess.run(metered, capture_output=True, text=True, env=os.environ | environment)
        if done.returncode:
            sys.exit(f"{command[1]} failed:\n{done.stderr[-3000:]}")
        return done.stdout, json.load(measured)


def command_seconds(home, *arguments):
    return run([POLICYLINE, *arguments], POLICYLINE_HOME=str(home))[1]["wall"]


def run_json(command, **environment):
    """The JSON object that `command` prints last, and what `run` measured of it."""
    output, measured = run(command, **environment)
    return json.loads(output[output.rfind("\n{") + 1 :]) | measured


def run_peer(script, *arguments):
    """A script in `peers`, whose name begins with that of its virtual environment."""
    command = [python_of(script.partition("_")[0]), HERE / "peers" / f"{script}.py", *arguments]
    return run_json(command, PYTHONPATH=os.pathsep.join([str(HERE), str(HERE.parent / "examples/multi_agent")]))


def spec_file(spec, home):
    """The peers do not evaluate, so this spec does the least that a run can."""
    least = {"evaluation": {"validations": 0, "episodes": 2, "recorded_episodes": 0}, "export": {"clip": False}}
    home.mkdir(exist_ok=True)
    (home / "spec.yaml").write_text(json.dumps({"name": "timed", "folder": str(HERE), **least, **spec}))
    return home / "spec.yaml"


def train_file(path, home, *overrides):
    return run_json([POLICYLINE, "train", path, *overrides, "--json"], POLICYLINE_HOME=str(home))


def train(spec, home):
    """`rate` is steps over the whole time in rounds: Prefect's tasks, metric logging and checkpoints included."""
    result = train_file(spec_file(spec, home), home)
    return result | {"rate": result["steps"] / result["seconds"]["rounds"]}
