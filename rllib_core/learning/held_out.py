"""An algorithm's loss on data that it does not learn from."""

import torch
from torch import Tensor

from policyline.rllib_core.algorithms.base import Algorithm
from policyline.rllib_core.batch.rollout import Rollout
from policyline.rllib_core.batch.rows import Columns, SampleBatch
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.policy.policy import Policy

_LONG_AFTER = 10**18


def as_rollout(policy: Policy, columns: Columns) -> Rollout:
    """Whole episodes as a rollout. The policy supplies any memory, extra outputs and probabilities not logged."""
    rows = policy.with_states(columns)
    if type(policy).extra_outputs is not Policy.extra_outputs:

        @torch.no_grad()
        def extras(part: SampleBatch) -> Columns:
            latent = policy.advance(part, part.get("state"))[0]
            return policy.extra_outputs(latent, policy.parameterize(latent, part))

        rows = SampleBatch(rows.under("obs", "state").in_chunks(extras, policy.device), **rows)
    if "action_logp" not in rows:
        with torch.no_grad():
            parameters = policy.parameters_of(rows).to(policy.device)
            logp = policy.log_prob(parameters, rows.under("action").to(policy.device))
        rows["action_logp"] = logp.to(rows["reward"].device)
    return Rollout.from_rows(rows)


def self_supervised_loss(policy: Policy, batch: Columns) -> Tensor | None:
    """The encoder's own loss for each row, if it defines `self_supervised_loss(features)`."""
    loss = getattr(policy.encoder, "self_supervised_loss", None)
    if loss is None:
        return None
    rows, count = loss(policy.features(batch)), len(batch[policy.obs_leaves[0].name])
    if rows.shape != (count,):
        raise InputError(f"self_supervised_loss has shape {tuple(rows.shape)}; it needs one value for each row")
    return rows


@torch.no_grad()
def row_losses(algorithm: Algorithm, columns: Columns) -> Tensor:
    """The loss of each row of whole episodes, summed over the phases; or the encoder's own, if it has one.

    So that a row's loss does not depend on its neighbours, advantages are not standardised and noise is zero.
    Schedules stand at their final values.
    """
    policy, device = algorithm.eval().policy, algorithm.policy.device
    values = algorithm.scalars(_LONG_AFTER, 1)
    scalars = {name: torch.tensor(value, device=device) for name, value in values.items()}
    phases = algorithm.phases()

    def compute(batch: SampleBatch) -> Columns:
        own = self_supervised_loss(policy, batch)
        if own is not None:
            return {"loss": own}
        batch = SampleBatch(batch, noise=torch.zeros(batch.rows, algorithm.noise_width, device=device))
        return {"loss": torch.stack([phase.loss(batch, scalars).rows for phase in phases]).sum(0)}

    numbers = SampleBatch(columns).map(lambda column: column.float() if column.is_floating_point() else column)
    return algorithm.postprocess(as_rollout(policy, numbers)).in_chunks(compute, device)["loss"]
