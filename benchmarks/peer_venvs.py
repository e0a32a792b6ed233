"""Each peer's own virtual environment, made on first use."""

import json
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

HERE = Path(__file__).resolve().parent
VENVS = Path(os.environ.get("POLICYLINE_PEERS", HERE / ".peers"))
REQUIREMENTS = {
    "sb3": ["stable-baselines3==2.9.*", "sb3-contrib==2.9.*", "sbx-rl==0.28.*", "gymnasium[mujoco]"],
    "rllib": ["ray[rllib]==2.61.*", "gymnasium[mujoco]"],
    "d3rlpy": ["d3rlpy==2.8.*"],
}
QUIET = {"DO_NOT_TRACK": "1", "ORT_DISABLE_TELEMETRY": "1"}


def python_of(family):
    folder = VENVS / family
    if not (folder / "ready").exists():
        print(f"Installing {family}", file=sys.stderr)
        venv.create(folder, with_pip=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", "torch==2.13.0", *REQUIREMENTS[family]], check=True)
        (folder / "ready").touch()
    return folder / "bin/python"


def run_json(command, **environment):
    """The JSON object that `command` prints last, and the `peak_megabytes` of its largest process."""
    with tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            env=os.environ | QUIET | environment,
        )
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            errors.seek(0)
            sys.exit(f"{command[1]} failed:\n{errors.read()[-3000:]}")
    return json.loads(output[output.rfind("\n{") + 1 :]) | {"peak_megabytes": usage.ru_maxrss / 1024}


def run_peer(family, script, *arguments):
    return run_json([python_of(family), HERE / "peers" / script, *arguments])
