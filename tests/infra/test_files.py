"""What can be checked of the compose file and the manifest without a container engine."""

import json
from importlib.metadata import version

import kubernetes_validate
import pytest
import yaml
from compose_stack import ROOT, SECRETS, compose_config

GIVEN = {name: f"value-of-{name}" for name in SECRETS}
CLUSTER, NETWORK_POLICY = yaml.safe_load_all((ROOT / "infra/kuberay.yaml").read_text())
GROUPS = [CLUSTER["spec"]["headGroupSpec"], *CLUSTER["spec"]["workerGroupSpecs"]]


def test_the_compose_file_is_valid_publishes_on_loopback_and_keeps_secrets_off_command_lines():
    done = compose_config(GIVEN)
    assert done.returncode == 0, done.stderr
    services = json.loads(done.stdout)["services"].values()
    assert {port["host_ip"] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}
    assert "value-of-" not in json.dumps([service["command"] for service in services])


@pytest.mark.parametrize("secret", SECRETS)
def test_the_stack_does_not_start_with_an_empty_secret(secret):
    done = compose_config(GIVEN | {secret: ""})
    assert done.returncode != 0 and secret in done.stderr


def test_the_pod_templates_and_the_network_policy_fit_the_kubernetes_schema():
    head = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "group"}}
    for resource in [NETWORK_POLICY, *(head | {"template": group["template"]} for group in GROUPS)]:
        kubernetes_validate.validate(resource, kubernetes_validate.latest_version(), strict=True)


def test_every_ray_pod_is_behind_the_network_policy_and_runs_the_pinned_ray_without_root():
    assert CLUSTER["spec"]["rayVersion"] == version("ray")
    for group in GROUPS:
        assert group["template"]["metadata"]["labels"] == NETWORK_POLICY["spec"]["podSelector"]["matchLabels"]
        assert group["template"]["spec"]["securityContext"]["runAsNonRoot"]
        assert all(isinstance(value, str) for value in group["rayStartParams"].values())
