"""Starts networks from a saved policy's."""

from policyline.rllib_core.algorithms.base import Algorithm
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.policy.policy import Policy
from policyline.rllib_core.policy.spaces import space_to_json


def same_spaces(fresh: Algorithm, saved: Algorithm) -> bool:
    """Bounds of observations may differ, as those read from logs do; nothing that a network depends on may."""

    def layout(policy: Policy) -> list[object]:
        # Gymnasium's own equality tells MultiBinary([3]) from MultiBinary(3), and int32 choices from int64 ones.
        obs = [(leaf.name, leaf.shape if leaf.continuous else space_to_json(leaf.space)) for leaf in policy.obs_leaves]
        return [*obs, space_to_json(policy.action_space)]

    return layout(fresh.policy) == layout(saved.policy)


def check_same_spaces(fresh: Algorithm, saved: Algorithm) -> None:
    if not same_spaces(fresh, saved):
        raise InputError(
            f"start_from has spaces {saved.policy.observation_space} and {saved.policy.action_space}, unlike this run; "
            "use start_from: scratch. Spaces inferred from logs change with the logs: data.observation_space and "
            "data.action_space hold them still"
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
