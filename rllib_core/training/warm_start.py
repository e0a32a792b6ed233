"""Starts networks from a saved policy's."""

from policyline.rllib_core.algorithms.base import Algorithm
from policyline.rllib_core.errors import InputError


def check_same_spaces(fresh: Algorithm, saved: Algorithm) -> None:
    """Bounds of observations may differ, as those read from logs do; nothing that a network depends on may."""

    def layout(algorithm: Algorithm) -> list[object]:
        policy = algorithm.policy
        return [(leaf.name, leaf.shape if leaf.continuous else leaf.space) for leaf in policy.obs_leaves]

    if layout(fresh) != layout(saved) or fresh.policy.action_space != saved.policy.action_space:
        raise InputError(
            f"start_from has spaces {saved.policy.observation_space} and {saved.policy.action_space}, unlike this run; "
            "use start_from: scratch"
        )


def take_over(fresh: Algorithm, saved: Algorithm) -> None:
    """Loads the policy and its normalisers, and from the same kind of algorithm its critics too."""
    check_same_spaces(fresh, saved)
    same_kind = isinstance(fresh, type(saved)) or isinstance(saved, type(fresh))
    target, source = (fresh, saved) if same_kind else (fresh.policy, saved.policy)
    ours, theirs = (
        {name: tensor for name, tensor in module.state_dict().items() if "exploration." not in name}
        for module in (target, source)
    )
    misfits = [
        name
        for name in {*ours, *theirs}
        if name not in ours or name not in theirs or ours[name].shape != theirs[name].shape
    ]
    if misfits or fresh.network.activation != saved.network.activation:
        raise InputError(
            f"start_from has another network ({min(misfits, default='network.activation')} differs); "
            "match its network settings, or use start_from: scratch"
        )
    target.load_state_dict(theirs, strict=False)
