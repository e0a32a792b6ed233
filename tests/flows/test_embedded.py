import subprocess
import sys

import httpx
import psutil
import pytest
from processes import alive, eventually

from policyline.flows.embedded import listen
from policyline.rllib_core.errors import InputError


def test_the_private_server_wants_its_password_and_a_loopback_host_name(prefect_server):
    url = f"{prefect_server.url}/api/flows/count"
    password = tuple(prefect_server.client_settings["PREFECT_API_AUTH_STRING"].split(":"))
    assert httpx.post(url, json={}, auth=password).status_code == 200
    assert httpx.post(url, json={}).status_code == 401
    assert httpx.post(url, json={}, auth=password, headers={"Host": "example.com"}).status_code == 400


def test_a_port_in_use_is_bad_input():
    with listen(0) as taken, pytest.raises(InputError, match="in use"):
        listen(taken.getsockname()[1])


@pytest.mark.slow
def test_the_server_ends_when_its_parent_is_killed(prefect_server):
    script = (
        "from policyline.flows.embedded import PrefectServer\n"
        "server = PrefectServer(); server.wait_until_ready(); print(server.process.pid, flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        server = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    eventually(lambda: not alive([server]), seconds=60)
