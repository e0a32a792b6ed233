"""The package as a user gets it: not editable, and run from a folder with names that could shadow ours."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from troubled import online_spec

pytestmark = pytest.mark.slow
REPOSITORY = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    run("git", "clone", REPOSITORY, folder / "clone")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, folder / "clone")
    return next(folder.glob("*.whl"))


def git_url(folder):
    return f"git+{REPOSITORY.as_uri()}"


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
@pytest.mark.skipif(not (REPOSITORY / ".git").exists(), reason="needs a git checkout")
@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_runs_among_other_flows_and_tasks_and_stays_on_loopback(tmp_path, source):
    environment, project = tmp_path / "venv", tmp_path / "project"
    venv.create(environment, symlinks=True)
    python = environment / "bin" / "python"
    # The dependencies are borrowed. A folder named in a .pth file does not bring its own editable installs.
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    run(
        python,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "-I",
        source(tmp_path),
    )

    (project / "flows").mkdir(parents=True)
    for shadow in ("flows/__init__.py", "tasks.py", "rllib_core.py"):
        (project / shadow).write_text("raise SystemExit('the wrong module was imported')")
    spec = online_spec(project, "installed")
    # Without the variables that importing policyline has set in this process.
    clean = {name: os.environ[name] for name in ("PATH", "HOME")}
    located = run(python, "-c", "from policyline.flows import cli; print(cli.__file__)", cwd=project, env=clean)
    assert Path(located.strip()).is_relative_to(environment)

    trace = tmp_path / "trace"
    strace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=connect,bind,sendto,sendmsg,sendmmsg",
        "-o",
        trace,
    ]
    output = run(*strace, environment / "bin/policyline", "train", spec, "--json", cwd=project, env=clean)
    assert json.loads(output)["model_uri"] == "models:/installed/1"

    calls = trace.read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', calls))
    assert "127.0.0.1" in addresses
    assert addresses <= {"127.0.0.1", "::1"}
    assert "htons(53)" not in calls
    assert {path.name for path in project.iterdir()} - {"__pycache__"} == {
        *("flows", "tasks.py", "rllib_core.py", "spec.yaml", "troubled.py", ".policyline")
    }
