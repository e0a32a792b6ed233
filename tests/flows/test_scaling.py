"""Several learners, and several policies, through the whole flow."""

import json
from pathlib import Path

import pytest
import recorded
from processes import alive, descendants, eventually, started
from troubled import ROUND_STEPS, online_spec

from policyline import flows
from policyline.rllib_core.training.spec_file import load_spec

pytestmark = pytest.mark.usefixtures("prefect_server")
EXAMPLES = Path(__file__).parents[2] / "examples" / "multi_agent"


@pytest.mark.slow
def test_a_killed_learner_costs_a_round_and_one_learner_can_go_on_with_the_run(tmp_path, name, prefect_server):
    spec = online_spec(tmp_path, name, rounds=8, resources={"learners": 2, "device": "cpu"})
    (tmp_path / "slow").touch()
    with started("train", spec, "--json", cwd=tmp_path, env=prefect_server.client_settings) as process:
        run = eventually(lambda: recorded.checkpointed(name), every=0.2)
        workers = descendants(process)
        next(one for one in workers if one.name().startswith("ray::_Member")).kill()
        eventually(lambda: "Trying again from step" in (tmp_path / "stderr").read_text(), 30)
        (tmp_path / "slow").unlink()
        assert process.wait(600) == 0
    assert not alive(workers)
    assert json.loads((tmp_path / "stdout").read_text())["steps"] == 8 * ROUND_STEPS

    result = flows.train(spec, ["resources.learners=1"], total_steps=9 * ROUND_STEPS, resume=run.info.run_id)
    assert (result["steps"], recorded.versions(name)) == (9 * ROUND_STEPS, [1, 2])
    assert result["mean_return"] > 3  # Chance earns 2.


@pytest.mark.slow
def test_each_trained_policy_is_registered_under_its_own_name(name):
    pytest.importorskip("pettingzoo")
    result = flows.train(load_spec(EXAMPLES / "signals.yaml", [f"name={name}", "evaluation.episodes=100"]))
    for policy in ("speaker", "listener"):
        own = result["policies"][policy]
        assert (own["model_uri"], own["verdict"]) == (f"models:/{name}-{policy}/1", "promoted")
        assert own["mean_return"] > 9

    overrides = [f"name={name}", f"policies.speaker.start_from=models:/{name}-speaker@champion"]
    result = flows.train(load_spec(EXAMPLES / "new_listener.yaml", [*overrides, "evaluation.episodes=100"]))
    assert (list(result["policies"]), result["mean_return"] > 9) == (["listener"], True)
    # With the same speaker both listeners are perfect, so neither is better.
    assert result["verdict"] == "inconclusive"
    assert (recorded.versions(f"{name}-speaker"), recorded.versions(f"{name}-listener")) == ([1], [1, 2])
