import pytest
from exported import build_policy
from gymnasium import spaces

from policyline.rllib_core.errors import InputError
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
