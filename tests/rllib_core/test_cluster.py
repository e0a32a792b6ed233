import ipaddress
import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import wayward
from processes import alive, descendants, eventually, started

from policyline.rllib_core.cluster import connected
from policyline.rllib_core.errors import InputError

SUPPORT = Path(wayward.__file__).parent


@pytest.fixture
def spec(tmp_path):
    """A spec for two samplers and two learners, with its env in a module that lies nowhere but beside it."""
    folder = tmp_path / "project"
    folder.mkdir()
    shutil.copy(wayward.__file__, folder / "own_env.py")
    settings = wayward.wayward_spec(folder, "resources.samplers=2", "resources.learners=2").model_dump(mode="json")
    settings["env"]["id"] = "own_env:Wayward"
    (folder / "spec.yaml").write_text(json.dumps(settings | {"folder": None}))
    return folder / "spec.yaml"


def watched(log, *command):
    """The command under strace, if there is one."""
    calls = "trace=connect,bind,listen,sendto"
    strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-yy", "-e", calls, "-e", "signal=none", "-o", log]
    return [*(strace if shutil.which("strace") else []), sys.executable, *command]


def check_only_loopback(log):
    if not shutil.which("strace"):
        pytest.skip("the run passed, but watching its sockets needs strace")
    text = log.read_text()
    reached = re.findall(r'(?:connect|sendto)\(.*?(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', text)
    listening = re.findall(r"listen\(\d+<TCP(?:v6)?:\[\[?(.+?)\]?:\d+\]>", text)
    assert reached and listening and "htons(53)" not in text
    addresses = {ipaddress.ip_address(address.removeprefix("::ffff:")) for address in reached + listening}
    assert {address for address in addresses if not address.is_loopback} == set()


def train(spec, env=None):
    log = spec.parent.parent / "driver.strace"
    command = watched(log, SUPPORT / "ray_driver.py", spec)
    subprocess.run(command, env=os.environ | (env or {}), cwd=log.parent, check=True, timeout=600)
    result = json.loads((spec.parent / "result.json").read_text())
    assert (result["updates"], result["own_sigterm"]) == (6 * 4, True)
    assert (result["processes"], result["threads"]) == ([], ["MainThread"])
    return result, log


@pytest.mark.slow
def test_a_local_ray_stays_on_loopback_and_leaves_nothing_behind(spec):
    check_only_loopback(train(spec)[1])


@pytest.mark.slow
def test_a_run_spreads_over_two_nodes_and_brings_its_env_module(spec, tmp_path):
    env = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    command = watched(tmp_path / "nodes.strace", SUPPORT / "two_nodes.py")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | env, cwd=tmp_path, **pipes) as nodes:
        address = nodes.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        result, log = train(spec, env | {"RAY_ADDRESS": address})
        eventually(
            lambda: not [one for one in alive(descendants(nodes)) if re.match("ray::_(Mem|Wor)", one.name())], 30
        )
    assert len({node for node, _ in result["learners"]}) == len({node for node, _ in result["samplers"]}) == 2
    assert all(not Path(module).is_relative_to(spec.parent) for _, module in result["samplers"])
    check_only_loopback(log)
    check_only_loopback(tmp_path / "nodes.strace")


@pytest.mark.slow
def test_workers_die_with_a_parent_that_is_killed(spec, tmp_path):
    (spec.parent / "hang").touch()
    with started(spec, cwd=tmp_path, env={"PYTHONPATH": str(SUPPORT)}, module="ray_driver") as driver:
        eventually(lambda: not (spec.parent / "hang").exists() or driver.poll() is not None)
        workers = descendants(driver)
        assert sum(bool(re.match("ray::_(Mem|Wor)", one.name())) for one in workers) == 4
        driver.kill()
        eventually(lambda: not alive(workers), 30)


def test_an_address_where_nothing_listens_is_refused_at_once(monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{unused.getsockname()[1]}", "127.0.0.1", "127.0.0.1:port"):
            monkeypatch.setenv("RAY_ADDRESS", address)
            with pytest.raises(InputError, match="no Ray cluster at RAY_ADDRESS"), connected():
                pass
