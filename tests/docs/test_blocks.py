"""The manual's code blocks. All are checked in-process, and the slow tests follow the main pages as a reader would."""

import ast
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pytest
import typer
import yaml
from processes import eventually, started

from policyline.flows.cli import app
from policyline.rllib_core.training.spec_file import load_spec
from policyline.tasks.arguments import set_up

ROOT = Path(__file__).parents[2]
PAGES = {page.stem: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
COMMANDS = typer.main.get_command(app).commands

# On the pages that are followed, a block that holds one of these is left out. The deployment page, which needs
# containers and Kubernetes, is not followed at all: tests/infra runs its services as processes.
NOT_RUN = {
    "pip install": "downloads and installs every dependency",
    "make demo": "installs likewise, and `make test` runs this suite",
    "RAY_ADDRESS=head": "needs a cluster with GPUs",
    "benchmarks/gpu.py": "needs a GPU",
}
# What a page says that its reader already has, as Python to run before the command that needs it.
GIVEN = {
    "actor.weights.h5": "from examples.extending.keras_actor import actor; "
    "actor(4, 2).save_weights('actor.weights.h5')",
    "--work-pool": "from prefect import get_client; from prefect.client.schemas.actions import WorkPoolCreate as Pool; "
    "get_client(sync_client=True).create_work_pool(Pool(name='policyline', type='process'))",
}
# Commands that serve until they are stopped: the module to run, and what it prints once it is ready.
SERVERS = {"policyline up": ("policyline.flows.cli", "Ctrl-C"), "mlflow models serve": ("mlflow", "Uvicorn running")}


class Block(NamedTuple):
    file: str
    """Its name, if the text before it ends in "as `NAME`:"."""
    language: str
    text: str

    @property
    def commands(self):
        lines = self.text.replace("\\\n", " ").splitlines() if self.language == "sh" else []
        return [re.sub(r"\s+# .*", "", line) for line in lines]


def blocks(page):
    pattern = r"(?:\bas `([\w.]+)`:\n\n)?^```(\w*)\n(.*?)^```$"
    return [Block(*found) for found in re.findall(pattern, PAGES[page].read_text("utf-8"), re.DOTALL | re.MULTILINE)]


def check_command(name, *arguments):
    given = COMMANDS[name].make_context(name, list(arguments)).params
    spec, overrides = given.get("spec"), list(given.get("overrides") or [])
    if name != "train":
        set_up(spec and load_spec(spec), given.get("data") or given.get("path"), overrides)
    elif given["resume"] and not (spec or "").endswith(".yaml"):
        load_spec("examples/cartpole.yaml", [spec, *overrides] if spec else [])
    else:
        load_spec(spec, overrides)
    for path in given.get("specs") or []:
        load_spec(path)


def check_spec(text):
    """A part of a spec is completed with the least that one needs."""
    least = {"name": "part", "env": "CartPole-v1"}
    missing = [f"{key}: {value}\n" for key, value in least.items() if key not in yaml.safe_load(text)]
    Path("part.yaml").write_text("".join([text, *missing]))
    load_spec("part.yaml")


def check_python(text):
    compile(text, "<block>", "exec")
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import | ast.ImportFrom) and "policyline" in ast.unparse(node):
            exec(ast.unparse(node), {})


@pytest.mark.parametrize("page", PAGES)
def test_commands_specs_and_python_are_valid(page, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for block in blocks(page):
        assert block.language in ("sh", "yaml", "python", "csv", "text"), block.text
        if block.file:
            Path(block.file).write_text(block.text)
        if block.language == "yaml":
            check_spec(block.text)
        if block.language == "python":
            check_python(block.text)
        for command in block.commands:
            words = shlex.split(command)
            if words[0] == "cp":
                shutil.copytree(*words[-2:])
            if words[0] == "cd":
                monkeypatch.chdir(words[1])
            if re.match(r"(\w+=\S+ )*policyline ", command):
                check_command(*words[words.index("policyline") + 1 :])


@pytest.mark.parametrize("page", PAGES)
def test_commands_in_the_text_have_the_options_that_it_gives_them(page):
    for name, rest in re.findall(r"`policyline ([a-z]+)([^`]*)`", PAGES[page].read_text("utf-8")):
        options = {option for parameter in COMMANDS[name].params for option in parameter.opts}
        assert set(re.findall(r"--[a-z-]+", rest)) <= options


class Terminal:
    """Runs commands one by one, keeping their variables and folder. Servers move to free ports."""

    def __init__(self, folder, env, stack):
        self.env, self.stack, self.output = env | {"PWD": str(folder)}, stack, ""
        with ExitStack() as probes:
            self.ports = {
                usual: str(probes.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1])
                for usual in ("4200", "5000", "5001")
            }

    @property
    def folder(self):
        return Path(self.env["PWD"])

    def python(self, text):
        self.run(shlex.join(["python", "-c", text]))

    def type(self, command):
        for needle, code in GIVEN.items():
            if needle in command:
                self.python(code)
        if command.startswith("policyline up"):
            command += " --prefect-port 4200 --mlflow-port 5000"
        command = re.sub(r"(?:(?<=127\.0\.0\.1:)|(?<=port ))\d+", lambda port: self.ports[port[0]], command)
        if server := next((server for start, server in SERVERS.items() if command.startswith(start)), None):
            self.serve(command, *server)
        else:
            self.run(command)

    def run(self, command):
        script = f"{{ {command}\n}} >&2\nenv -0"
        done = subprocess.run(
            ["bash", "-ec", script], cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=900
        )
        print(f"$ {command}\n{done.stderr}")
        assert done.returncode == 0, command
        self.output += done.stderr
        self.env = dict(entry.split("=", 1) for entry in done.stdout.split("\0") if entry)

    def serve(self, command, module, ready):
        def is_ready():
            assert process.poll() is None, command
            return any(ready in (self.folder / stream).read_text() for stream in ("stdout", "stderr"))

        process = self.stack.enter_context(
            started(*shlex.split(command)[1:], cwd=self.folder, env=self.env, module=module)
        )
        eventually(is_ready)


@pytest.fixture(scope="module")
def follow(tmp_path_factory, prefect_server):
    """Follows a page in the one folder, and so the one home, that all pages share. Returns what was printed."""
    folder = tmp_path_factory.mktemp("manual")
    shutil.copytree(ROOT / "examples", folder / "examples", ignore=shutil.ignore_patterns(".*", "logs"))

    def follow(page, shorten=""):
        runnable = [block for block in blocks(page) if not any(needle in block.text for needle in NOT_RUN)]
        env = os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
        env["POLICYLINE_HOME"] = ".policyline"
        # Sharing a Prefect server saves each command from starting one, but `up` must have its own.
        if not any("policyline up" in block.text for block in runnable):
            env |= prefect_server.client_settings
        with ExitStack() as stack:
            terminal = Terminal(folder, env, stack)
            for block in runnable:
                if block.file:
                    (terminal.folder / block.file).write_text(block.text)
                elif block.language == "python":
                    terminal.python(block.text)
                for command in block.commands:
                    terminal.type(
                        f"{command} {shorten}" if command.startswith("policyline train examples/") else command
                    )
        return terminal.output

    return follow


@pytest.fixture(scope="module")
def quick_start(follow):
    """Its champion is the one that the other pages use."""
    return follow("quick-start")


@pytest.mark.slow
def test_the_quick_start_trains_a_champion_and_keeps_it(quick_start):
    assert "models:/cartpole/1: promoted" in quick_start and "models:/cartpole/2: rejected" in quick_start
    assert int(re.search(r"balanced for (\d+)", quick_start)[1]) > 200


PRINTS = {
    "README": ["'action': array(["],
    "environments": ["corridor/1: promoted, mean return -5.0"],
    "logged-data": ["Added 40 episodes", "clone/1: promoted", "3 episodes (3 rows)"],
    "scaling": ["cartpole/3: ", "cartpole/4: "],
    "scheduling": ["Flow run finished successfully", "train/catch"],
    "serving": ["'action_logp': array([0.", '{"predictions": {"action": [', "Each agrees with models:/cartpole/1"],
    "extending": ["cartpole-mellowmax/1: ", "cartpole-keras/1: ", "a round ended at step", "custom/1: "],
}


@pytest.mark.slow
@pytest.mark.parametrize("page", PRINTS)
def test_a_page_can_be_followed(page, follow, quick_start):
    output = follow(page, shorten="total_steps=1200 evaluation.episodes=20")
    assert [text for text in PRINTS[page] if text not in output] == []


@pytest.mark.slow
def test_the_tutorial_improves_the_shop_and_rolls_it_back(follow):
    output = follow("tutorial")
    assert "models:/offers/2: promoted" in output
    *before, rolled_back, promoted = map(float, re.findall(r"mean profit (\S+)", output))
    assert [*before, rolled_back] == pytest.approx([0.39] * 4, abs=0.03)
    assert promoted > 0.7
