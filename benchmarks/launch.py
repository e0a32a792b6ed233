"""Runs policyline and its peers as processes, each peer in a virtual environment that is made on first use."""

import json
import os
import subprocess
import sys
import tempfile
import time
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
    with tempfile.TemporaryFile("w+") as errors:
        began = time.time()
        process = subprocess.Popen(
            list(map(str, command)), stdout=subprocess.PIPE, stderr=errors, text=True, env=os.environ | environment
        )
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            errors.seek(0)
            sys.exit(f"{command[1]} failed:\n{errors.read()[-3000:]}")
    return output, {"began": began, "wall": time.time() - began, "megabytes": usage.ru_maxrss / 1024}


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


def train(spec, home):
    """`rate` is steps over the whole time in rounds: Prefect's tasks, metric logging and checkpoints included."""
    result = run_json([POLICYLINE, "train", spec_file(spec, home), "--json"], POLICYLINE_HOME=str(home))
    return result | {"rate": result["steps"] / result["seconds"]["rounds"]}
