from contextlib import closing

import numpy as np
import pytest
import torch
from specs import trained_state

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.policy.uniform import uniform_policy
from policyline.rllib_core.sampling.config import EnvConfig
from policyline.rllib_core.sampling.episodes import play
from policyline.rllib_core.sampling.factory import make_envs
from policyline.rllib_core.training.spec_file import parse_spec


def played(episodes=2, **env):
    config = EnvConfig(**env)
    with closing(make_envs(config, 1)) as envs:
        policy = uniform_policy(envs.seats["default"].observation_space, envs.seats["default"].action_space)
    return play({"default": policy}, config, episodes, 0, record=True)["default"]


def briefly(**env):
    algorithm = {"rollout_length": 4, "epochs": 1}
    settings = {"name": "brief", "total_steps": 16, "env": {"num_envs": 2, **env}, "algorithm": algorithm}
    return parse_spec({**settings, "evaluation": {"validations": 0}})


def test_wrappers_apply_in_order_with_their_arguments():
    stack = {"kind": "FrameStackObservation", "kwargs": {"stack_size": 2}}
    columns = played(
        1, id="counters:Counter", kwargs={"length": 9}, max_episode_steps=3, wrappers=["counters:Doubled", stack]
    ).columns
    assert columns["next_obs"][..., 0].tolist() == [[0, 2], [2, 4], [4, 6]]
    assert columns["truncated"].tolist() == [False, False, True]


@pytest.mark.parametrize("backend", ["plain", "native", "envpool"])
def test_every_backend_gives_the_same_physics_and_repeats_with_its_seed(backend):
    if backend == "envpool":
        pytest.importorskip("envpool")
    first, second = (played(8, id="CartPole-v1", backend=backend, max_episode_steps=20) for _ in range(2))
    np.testing.assert_equal(first.columns, second.columns)
    obs, following = first.columns["obs"], first.columns["next_obs"]
    np.testing.assert_allclose(following[:, 0], obs[:, 0] + 0.02 * obs[:, 1], atol=1e-6)
    assert first.returns().tolist() == first.lengths.tolist()
    assert first.lengths.max() == 20 > first.lengths.min()
    fallen = np.abs(following[:, 2]) > np.radians(12)
    # EnvPool reports a fall on the very last step as a truncation alone.
    early = first.columns["step"] < 19
    assert first.columns["terminated"][early].tolist() == fallen[early].tolist()
    assert len(np.unique(obs[first.columns["step"] == 0], axis=0)) == 8


def test_envpool_trains_repeatably():
    pytest.importorskip("envpool")
    states = [trained_state(briefly(id="Pendulum-v1", backend="envpool")) for _ in range(2)]
    torch.testing.assert_close(*states, rtol=0, atol=0)
    assert states[0]["default/updates"] == 2


@pytest.mark.parametrize(
    ("module", "env"),
    [
        ("ale_py", {"id": "ALE/Pong-v5", "wrappers": ["atari"]}),
        pytest.param("envpool", {"id": "Pong-v5", "backend": "envpool"}, marks=pytest.mark.slow),
    ],
)
def test_atari_comes_as_four_small_grey_frames_and_trains(module, env):
    pytest.importorskip(module)
    pytest.importorskip("cv2")
    columns = played(1, **env, max_episode_steps=25).columns
    assert (columns["obs"].shape[1:], columns["obs"].dtype) == ((4, 84, 84), np.uint8)
    np.testing.assert_equal(columns["next_obs"][:-1, :3], columns["obs"][:-1, 1:])
    assert len(columns["obs"]) == 25
    assert trained_state(briefly(**env))["default/updates"] == 2


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"wrappers": ["Nothing"]}, "Nothing"),
        ({"wrappers": ["FrameStackObservation"]}, "stack_size"),
        ({"wrappers": ["NormalizeObservation"]}, r"network\.normalize_observations"),
        ({"wrappers": ["FlattenObservation"], "backend": "envpool"}, r"env\.backend plain"),
        ({"kwargs": {"gravity": 3}}, "gravity"),
        ({"id": "Nothing-v0", "backend": "envpool"}, "Nothing-v0"),
        ({"id": "Pendulum-v1", "backend": "native"}, "Pendulum-v1"),
    ],
)
def test_an_env_that_cannot_be_made_is_bad_input(env, message):
    with pytest.raises(InputError, match=message):
        make_envs(EnvConfig(**{"id": "CartPole-v1", **env}), 4)
