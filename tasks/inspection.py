"""Checks and summarises logs."""

from typing import Any

from policyline.rllib_core.offline.inspection import inspect_data
from policyline.tasks.arguments import choose_policy, env_spaces, set_up, spec_for
from policyline.tasks.stage import stage


@stage
def inspect_logs(path: str, spec_file: str | None, overrides: list[str]) -> dict[str, Any]:
    """Checks logs, against the spaces of the environment if there is one."""
    setup, _ = set_up(spec_for(spec_file, None), path, overrides)
    assert setup.data is not None
    if setup.env is None:
        return inspect_data(setup.data)
    sides = env_spaces(setup.env)
    return inspect_data(setup.data, *sides[choose_policy(sides, setup.data.policy)])
