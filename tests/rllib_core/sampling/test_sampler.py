from functools import partial

import gymnasium
import pytest
import torch
from contract import build
from counters import Counter
from gymnasium.vector import AutoresetMode

from policyline.rllib_core.algorithms.blueprint import Blueprint, parse_algorithm
from policyline.rllib_core.errors import TrainingError
from policyline.rllib_core.policy.networks import NetworkConfig
from policyline.rllib_core.sampling.actor import weights_of
from policyline.rllib_core.sampling.config import EnvConfig
from policyline.rllib_core.sampling.factory import make_envs
from policyline.rllib_core.sampling.plain import PlainEnvs
from policyline.rllib_core.sampling.sampler import Sampler, SamplerSetup
from policyline.rllib_core.sampling.vector import VectorEnvs

every_reset_mode = pytest.mark.parametrize("mode", [None, *AutoresetMode])


def sampling(mode, counters, length, memory=None):
    makers = [partial(Counter, **options) for options in counters]
    if mode is None:
        envs = PlainEnvs([make() for make in makers])
    else:
        envs = VectorEnvs(gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=mode))
    network = NetworkConfig(hidden=(4,), memory=memory, memory_size=2)
    algorithm = Blueprint(parse_algorithm("ppo"), network, Counter.observation_space, Counter.action_space).build()
    sampler = Sampler({"default": algorithm.policy}, envs, SamplerSetup(0, length, len(makers)))
    sampler.reset(0)
    return algorithm, (sampler.sample(iteration) for iteration in range(40))


@every_reset_mode
@pytest.mark.parametrize("length", [1, 4, 5])
def test_no_stored_step_crosses_the_end_of_an_episode(mode, length):
    seen = set()
    for batch in sampling(mode, [{}, {"truncate": True}], length)[1]:
        rows = batch.rollouts["default"][0].transitions()
        rows["env"] = torch.arange(rows.rows) % 2
        names = "env", "obs", "next_obs", "first", "terminated", "truncated"
        seen |= set(zip(*(rows[name][rows["valid"]].flatten().tolist() for name in names), strict=True))
    assert seen == {(env, n, n + 1, n == 0, (n, env) == (2, 0), (n, env) == (2, 1)) for env in (0, 1) for n in range(3)}


@every_reset_mode
def test_resets_enter_no_return_counter_or_normaliser(mode):
    algorithm, batches = sampling(mode, [{"length": 3}, {"length": 5}], 4)
    steps = 0
    for batch in batches:
        (rollout,), tally = batch.rollouts["default"], batch.tallies["default"]
        short, long = rollout.steps["terminated"].sum(0).tolist()
        assert (tally.episodes, tally.reward, tally.steps) == (short + long, *[3 * short + 5 * long] * 2)
        assert batch.steps == rollout.steps["reward"].sum()
        algorithm.observe(rollout)
        steps += batch.steps
    assert algorithm.policy.features.normalizers[0].count == algorithm.returns.count == steps > 200


@every_reset_mode
def test_memory_carries_over_rollouts_and_is_cleared_by_episodes(mode):
    algorithm, batches = sampling(mode, [{"length": 7}], 3, "lstm")
    episode = {"obs": torch.arange(8.0)[:, None], "first": torch.arange(8) == 0}
    expected = algorithm.policy.with_states(episode)["state"]
    for batch in batches:
        rows = batch.rollouts["default"][0].rows()
        rows = rows.take(rows["valid"].nonzero()[:, 0])
        torch.testing.assert_close(rows["state"], expected[rows["obs"][:, 0].long()])


@every_reset_mode
@pytest.mark.parametrize(("field", "length"), [("obs", 1000), ("obs", 137), ("reward", 1000)])
def test_a_nan_is_named_by_env_step_and_field(mode, field, length):
    batches = sampling(mode, [{}, {}, {"length": length, "spoil": field, "at": 137}], 32)[1]
    with pytest.raises(TrainingError, match=f"env 2 at its step 137: {field} is not finite"):
        list(batches)


@pytest.mark.parametrize("log_probs", [True, False])
@pytest.mark.parametrize("length", [2, 20])
def test_onnxruntime_samples_what_torch_does_with_weights_that_come_later(length, log_probs, caplog):
    policy, later = (build("ppo", "mixed", "gru", seed=seed).policy for seed in (0, 1))
    config = EnvConfig(id="contract:SpaceEnv", kwargs={"space": "mixed"})
    steps = []
    for prepare in (lambda sampler: sampler, Sampler.speed_up):
        setup = SamplerSetup(0, length, 3, log_probs=log_probs)
        sampler = prepare(Sampler({"default": policy}, make_envs(config, 3), setup))
        sampler.reset(0)
        steps.append(sampler.sample(0, {"default": weights_of(later)}).rollouts["default"][0].steps)
    assert "torch" not in caplog.text and sampler.recorders["default"].actor.run.func.__name__ == "run_with_iobinding"
    assert ("action_logp" in steps[1]) == log_probs
    torch.testing.assert_close(*steps, rtol=1e-3, atol=1e-3)
