import math

import pytest
import torch
from contract import build
from torch import tensor

from policyline.rllib_core.batch.rollout import Rollout
from policyline.rllib_core.batch.rows import SampleBatch
from policyline.rllib_core.learning.held_out import as_rollout

pytestmark = pytest.mark.usefixtures("no_gradients")


@pytest.fixture
def no_gradients():
    with torch.no_grad():
        yield


def always(layers, outputs):
    layers[-1].weight.zero_()
    layers[-1].bias.copy_(tensor(outputs))


def scalars(algorithm):
    return {name: tensor(value) for name, value in algorithm.scalars(0, 1).items()}


def two_episodes(later_reward=1.0, terminated=False):
    """Ten steps with a time limit of five."""
    limit = torch.arange(10) % 5 == 4
    reward = tensor([1.0] * 5 + [later_reward] * 5)
    rows = {"obs": torch.zeros(10, 3), "next_obs": torch.zeros(10, 3), "action": torch.zeros(10).long()}
    return SampleBatch(rows, reward=reward, truncated=limit, terminated=limit & terminated)


@pytest.mark.parametrize("kind", ["ppo", "appo"])
def test_a_time_limit_bootstraps_and_termination_does_not(kind):
    algorithm = build(kind, "discrete", gamma=0.9, normalize_rewards=False)
    always(algorithm.critic, [10.0])

    def postprocessed(**changes):
        return algorithm.postprocess(as_rollout(algorithm.policy, two_episodes(**changes)))

    torch.testing.assert_close(postprocessed()["advantage"], torch.zeros(10))
    torch.testing.assert_close(postprocessed(later_reward=50.0)["advantage"][:5], torch.zeros(5))
    assert postprocessed(terminated=True)["value_target"][4] == pytest.approx(1)


def test_one_step_discounts_are_zero_only_after_termination():
    algorithm = build("iql", "discrete", gamma=0.5)
    for terminated, last in ((False, 0.5), (True, 0)):
        rows = algorithm.postprocess(Rollout.from_rows(two_episodes(terminated=terminated)))
        assert rows["discount"][:5].tolist() == [0.5] * 4 + [last]


def test_reward_scaling_follows_returns_across_rollouts():
    algorithm, returns = build("ppo", "discrete", gamma=0.5), tensor([1, 1.5, 1.75, 1.875, 1.9375]).double()
    for start in (0, 3):
        rollout = Rollout.from_rows(two_episodes().take(slice(start, start + 3 - bool(start))))
        rollout.steps["first"][0] = not start
        algorithm.observe(rollout)
    found = algorithm.returns.variance, algorithm.returns.mean
    torch.testing.assert_close(found, torch.var_mean(returns, correction=0))


def test_the_ppo_loss_is_the_clipped_objective():
    algorithm = build("ppo", "discrete", entropy_coefficient=0.1)
    always(algorithm.policy.head, [0.0] * 3)
    always(algorithm.critic, [1.0])
    ratio, advantage = tensor([0.5, 1.1, 2, 0.5, 0.9, 2]), tensor([2.0] * 3 + [-2.0] * 3)
    batch = two_episodes().take(slice(6))
    batch.update(action_logp=(1 / 3 / ratio).log(), advantage=advantage, value_target=torch.full((6,), 3.0))
    objective = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
    torch.testing.assert_close(algorithm.loss(batch, scalars(algorithm)).rows, 0.5 * 4 - objective - 0.1 * math.log(3))


def masked_step():
    obs = {"obs.x": torch.zeros(1, 3), "obs.action_mask": tensor([[1, 1, 1, 0, 0]])}
    following = {"next_obs.x": torch.zeros(1, 3), "next_obs.action_mask": tensor([[1, 1, 1, 1, 0]])}
    return SampleBatch(obs | following, action=tensor([1]), reward=tensor([1.0]), discount=tensor([0.5]))


@pytest.mark.parametrize(("double", "next_value"), [(True, 10), (False, 30)])
def test_q_targets_never_take_a_masked_action(double, next_value):
    algorithm = build("dqn", "masked", double=double)
    always(algorithm.policy.head.layers, [0.0, 2, 1, 3, 99])
    always(algorithm.target_head.module.layers, [30.0, 0, 0, 10, 99])
    assert algorithm.loss(masked_step(), scalars(algorithm)).td_error == 2 - (1 + 0.5 * next_value)


def test_conservatism_pushes_down_allowed_actions_only():
    algorithm = build("cql", "masked", conservatism=2)
    always(algorithm.policy.head.layers, [1.0, 1, 1, 1, 99])
    always(algorithm.target_head.module.layers, [0.0] * 5)
    assert algorithm.loss(masked_step(), scalars(algorithm)).rows == pytest.approx(2 * math.log(3))


def test_a_dueling_head_adds_a_value_to_centred_advantages():
    head = build("dqn", "discrete", dueling=True).policy.head
    always(head.layers, [10.0, 1, 2, 3])
    assert head(torch.zeros(1, 3)).tolist() == [[9, 10, 11]]


def test_binned_values_are_reported_in_rewards():
    algorithm = build("dqn", "masked", bins=13)
    for head in (algorithm.policy.head, algorithm.target_head.module):
        always(head.layers, [50.0 * (index == 7) for index in range(13)] * 5)
    value = math.expm1(2)
    assert algorithm.loss(masked_step(), scalars(algorithm)).td_error == pytest.approx(value / 2 - 1, rel=1e-4)


def test_the_target_moves_only_on_applied_updates_at_its_interval():
    algorithm = build("dqn", "discrete", target_interval=3)
    always(algorithm.policy.head.layers, [7.0] * 3)
    for updates, applied, moved in [(2, True, False), (3, False, False), (3, True, True)]:
        algorithm.after_update(scalars(algorithm), tensor(updates), tensor(applied))
        assert (algorithm.target_head(torch.zeros(1, 3)) == 7).all() == moved


def test_the_sac_target_takes_the_lower_critic_and_adds_entropy():
    algorithm = build("sac", "box", initial_temperature=0.5)
    always(algorithm.policy.head, [0.0] * 4)
    for critics, values in ((algorithm.critics, [1.0, 2.0]), (algorithm.target.module, [8.0, 4.0])):
        critics.values.weights[-1].zero_()
        critics.values.biases[-1].copy_(tensor(values).view(2, 1, 1))
    batch = SampleBatch(obs=torch.zeros(1, 2, 2), next_obs=torch.zeros(1, 2, 2), action=tensor([[400, -0.5]]))
    batch.update(reward=tensor([1.0]), discount=tensor([0.9]), noise=torch.zeros(1, 4))
    log_prob = -math.log(2 * math.pi)
    target = 1 + 0.9 * (4 - 0.5 * log_prob)
    expected = 0.5 * ((1 - target) ** 2 + (2 - target) ** 2)
    assert algorithm.critic_loss(batch, scalars(algorithm)).rows == pytest.approx(expected, rel=1e-5)
    tuning = -math.log(0.5) * (log_prob - 2)
    assert algorithm.actor_loss(batch, scalars(algorithm)).rows == pytest.approx(0.5 * log_prob - 1 + tuning, rel=1e-5)
