import statistics
from pathlib import Path

import pytest
from quality import final_return

from policyline.rllib_core import Trainer, load_spec
from policyline.rllib_core.offline.writer import write_episodes
from policyline.rllib_core.policy.uniform import uniform_policy
from policyline.rllib_core.sampling.episodes import play

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("example", "target"),
    [("cartpole", 475), ("cartpole_dqn", 475), ("pendulum_sac", -170), ("cartpole_memory", 450), ("catch", 0.95)],
)
def test_examples_reach_their_targets(home, example, target):
    returns = [final_return(example, seed, home) for seed in range(3)]
    print(example, returns)
    assert statistics.median(returns) >= target


def test_hidden_velocities_need_memory(home):
    found = final_return("cartpole_memory", 0, home, "network.memory=null")
    print(found)
    assert found < 150


def record(example, folder, expert_episodes, random_episodes, overrides=()):
    spec = load_spec(ROOT / f"examples/{example}.yaml", overrides)
    with Trainer(spec) as trainer:
        expert = trainer.run()["default"].policy
    spaces = expert.observation_space, expert.action_space
    for policy, episodes, name in [
        (expert, expert_episodes, "expert"),
        (uniform_policy(*spaces), random_episodes, "random"),
    ]:
        played = play({"default": policy}, spec.env, episodes, 7, explore=True, record=True)["default"]
        write_episodes(played.columns, folder / name, *spaces)


def test_cloning_an_expert_solves_cartpole_and_cql_beats_cloning_on_mixed_logs(home, tmp_path):
    record("cartpole", tmp_path, 10, 3000)
    cloned = final_return("offline/cartpole_bc", 0, home, f"data.path={tmp_path}/expert")
    mixed = [final_return(f"offline/cartpole_{kind}", 0, home, f"data.path={tmp_path}") for kind in ("bc", "cql")]
    print(cloned, mixed)
    assert cloned >= 475
    assert mixed[1] > mixed[0]


def test_iql_beats_cloning_on_mixed_pendulum_logs(home, tmp_path):
    record("pendulum", tmp_path, 30, 120)
    iql = final_return("offline/pendulum_iql", 0, home, f"data.path={tmp_path}")
    cloned = final_return("offline/pendulum_iql", 0, home, f"data.path={tmp_path}", "algorithm={kind: bc}")
    print(iql, cloned)
    assert iql > cloned
