from pathlib import Path

import pytest

from policyline.rllib_core.algorithms.blueprint import Blueprint, parse_algorithm
from policyline.rllib_core.evaluation.config import EvaluationConfig
from policyline.rllib_core.evaluation.logs import evaluate_on_logs
from policyline.rllib_core.offline.config import DataConfig
from policyline.rllib_core.offline.dataset import open_dataset
from policyline.rllib_core.policy.networks import NetworkConfig
from policyline.rllib_core.policy.uniform import uniform_policy

DATA = Path(__file__).parents[4] / "shared" / "data"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="needs the real logs beside the repository")
BANDIT = {"obs": "user_feature_*", "action": "item_id", "reward": "click", "action_prob": "propensity_score"}


@pytest.mark.parametrize(
    ("file", "plain", "weighted", "effective"),
    [("men-random.csv", 0.0046, 0.0046, 10_000), ("men-bts.csv", 0.0030086, 0.0031894, 655.7)],
)
def test_the_uniform_policy_on_a_shops_logs(file, plain, weighted, effective):
    dataset = open_dataset(DataConfig(path=str(DATA / "open-bandit" / file), columns=BANDIT, one_step=True))
    policy = uniform_policy(dataset.observation_space, dataset.action_space)
    found = evaluate_on_logs(policy, dataset, EvaluationConfig())
    assert found.estimates["is"].value == pytest.approx(plain, abs=5e-8)
    assert found.estimates["wis"].value == pytest.approx(weighted, abs=5e-8)
    assert found.effective_sample_size == pytest.approx(effective, abs=0.05)
    assert found.reliable
    assert found.headline.low < 0.0046 < found.headline.high < 0.02


def test_three_forms_of_one_log_give_the_same_evaluation():
    forms = "cartpole-large.json", "cartpole-rows.json", "cartpole-parquet"
    datasets = [open_dataset(DataConfig(path=str(DATA / "rllib" / form))) for form in forms]
    sides = datasets[0].observation_space, datasets[0].action_space
    algorithm = Blueprint(parse_algorithm("ppo"), NetworkConfig(), *sides).build()
    first, *others = (evaluate_on_logs(algorithm, one, EvaluationConfig(), explore=True) for one in datasets)
    assert len(first.estimates) == 6
    for other in others:
        assert other.metrics() == pytest.approx(first.metrics(), rel=1e-6)
        assert (other.headline.name, other.doubts) == (first.headline.name, first.doubts)
