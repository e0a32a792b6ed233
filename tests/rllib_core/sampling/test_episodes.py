import pytest
from arena import Arena
from counters import Counter
from exported import build_policy
from gymnasium import spaces

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.policy.uniform import uniform_policy
from policyline.rllib_core.sampling.config import EnvConfig
from policyline.rllib_core.sampling.episodes import play


def played(action_space):
    return play({"default": build_policy(action_space=action_space)}, EnvConfig(id="CartPole-v1"), 4, 0)["default"]


@pytest.mark.parametrize("space", [spaces.Discrete(3), spaces.Discrete(2, start=-1), spaces.Box(0, 1, ())])
def test_a_policy_whose_actions_the_environment_does_not_take_is_refused(space):
    with pytest.raises(InputError, match=r"CartPole-v1 takes Discrete\(2\)"):
        played(space)


def test_a_policy_may_know_only_some_of_the_choices():
    assert (played(spaces.Discrete(1, start=1)).returns() < 13).all()


def counted(length, episodes, **options):
    env = EnvConfig(id="counters:Counter", kwargs={"length": length})
    policy = uniform_policy(Counter.observation_space, Counter.action_space)
    return play({"default": policy}, env, episodes, 0, record=True, **options)["default"]


def test_recorded_episodes_are_whole_and_in_order_across_rollouts_and_groups():
    found = counted(60, 19)
    assert found.lengths.tolist() == found.returns().tolist() == [60] * 19
    assert found.columns["episode_id"].tolist() == [episode for episode in range(19) for _ in range(60)]
    assert found.columns["obs"].ravel().tolist() == found.columns["step"].tolist() == list(range(60)) * 19


def test_playing_stops_once_there_are_enough_steps():
    found = counted(10**6, 2, enough=120)
    assert ((found.lengths >= 120) & (found.lengths < 150)).all()
    assert found.columns["truncated"].sum() == 2


def test_an_agent_that_leaves_early_does_not_keep_the_others_recording():
    teams = {"red": ("red_*",), "blue": ("blue",)}
    env = EnvConfig(id="arena:Arena", kwargs={"stays": {"red_0": (0, 500), "blue": (0, 5)}}, agents=teams)
    seats = {"red": "red_0", "blue": "blue"}
    policies = {
        name: uniform_policy(Arena().observation_space(agent), Arena().action_space(agent))
        for name, agent in seats.items()
    }
    found = play(policies, env, 1, 0, record=True, enough=50)
    assert {name: len(own.columns["step"]) for name, own in found.items()} == {"red": 50, "blue": 5}
