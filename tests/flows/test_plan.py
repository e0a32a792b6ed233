import uuid

import contract
import pytest
from log_files import save, steps
from prefect.client.schemas import FlowRun

from policyline.flows.plan import make_plan, starting_points
from policyline.rllib_core.algorithms.saved import save_policy
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.training.spec import Spec
from policyline.tasks.checkpoint import _saved_policy
from policyline.tasks.tracking.store import client


def saved(folder, *policy_ids):
    for policy_id in policy_ids:
        (folder / "policies" / policy_id).mkdir(parents=True)
        save_policy(contract.build("ppo", "discrete"), folder / "policies" / policy_id)
    return str(folder.resolve())


def two_sides(name, start_from=None, red=None):
    policies = {"red": {"agents": ["red_*"], "start_from": red}, "blue": {"agents": ["blue"]}}
    return Spec(name=name, env={"id": "arena:Arena"}, start_from=start_from, policies=policies)


def test_a_policy_starts_from_its_own_model_until_it_has_a_champion(tmp_path, name):
    own, common = saved(tmp_path / "own", "red"), saved(tmp_path / "common", "red", "blue")
    assert starting_points(two_sides(name, "scratch", own)) == {"red": own}
    assert starting_points(two_sides(name, common, own)) == {"red": own, "blue": common}
    assert starting_points(two_sides(name, "champion", own)) == {"red": own}

    client().create_registered_model(f"{name}-red")
    client().create_model_version(f"{name}-red", own)
    client().set_registered_model_alias(f"{name}-red", "champion", "1")
    assert starting_points(two_sides(name, "champion", own)) == {"red": f"models:/{name}-red/1"}


@pytest.mark.parametrize(("own", "loaded"), [(True, "blue"), (False, "red")])
def test_a_version_gives_its_own_policy_if_named_for_one_and_else_the_namesake(tmp_path, own, loaded):
    version = saved(tmp_path, "red", "blue")
    (tmp_path / "lineage.json").write_text('{"policy_id": "blue"}')
    spec = two_sides("a", red=version) if own else two_sides("a", version)
    assert _saved_policy(spec, "red", version).name == loaded


def test_a_policy_starts_from_the_checkpoint_of_a_single_agent_run(tmp_path):
    checkpoint = saved(tmp_path, "default")
    assert _saved_policy(two_sides("a", red=checkpoint), "red", checkpoint).name == "default"


def test_each_run_of_a_process_checks_the_logs_as_they_are_then(tmp_path, name):
    logs = save(steps(), tmp_path / "logs.csv")
    spec = {"name": name, "algorithm": "bc", "data": {"path": str(logs), "held_out": 0}}
    make_plan(spec, flow_run=FlowRun(flow_id=uuid.uuid4()))
    save([row | {"reward": "lots"} for row in steps()], logs)
    with pytest.raises(InputError, match="reward is 'lots'"):
        make_plan(spec, flow_run=FlowRun(flow_id=uuid.uuid4()))
