"""PettingZoo parallel environments. Every possible agent has a column, which is invalid while it is away."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.policy.spaces import Arrays
from policyline.rllib_core.sampling.config import DEFAULT_POLICY
from policyline.rllib_core.sampling.envs import EnvError, Envs, Seats, Transition
from policyline.rllib_core.sampling.plain import actions_of


def assign_agents(env: Any, patterns: Mapping[str, Sequence[str]]) -> dict[str, list[Any]]:
    """The agents of each policy. Every agent needs exactly one policy, and every policy an agent."""
    patterns = patterns or {DEFAULT_POLICY: ["*"]}
    teams: dict[str, list[Any]] = {policy: [] for policy in patterns}
    for agent in env.possible_agents:
        owners = [policy for policy, own in patterns.items() if any(fnmatchcase(str(agent), one) for one in own)]
        if len(owners) != 1:
            raise InputError(f"agent {agent} must match the agents of one of policies, but matches {owners or 'none'}")
        teams[owners[0]].append(agent)
    for policy, agents in teams.items():
        if not agents:
            raise InputError(f"policies.{policy}.agents matches none of {list(env.possible_agents)}")
        for space in (env.observation_space, env.action_space):
            if odd := [agent for agent in agents if space(agent) != space(agents[0])]:
                raise InputError(f"{agents[0]} and {odd[0]} have different spaces; give them separate policies")
    return teams


class MultiAgentEnvs(Envs):
    """An environment is reset when its last agent has left, or after `limit` steps."""

    def __init__(
        self, envs: Sequence[Any], patterns: Mapping[str, Sequence[str]], offset: int = 0, limit: int | None = None
    ) -> None:
        self.envs, self.count, self.offset = list(envs), len(envs), offset
        self.limit, self._ages = limit, [0] * self.count
        teams = assign_agents(envs[0], patterns)
        self.seats = {
            policy: Seats(envs[0].observation_space(agents[0]), envs[0].action_space(agents[0]), len(agents))
            for policy, agents in teams.items()
        }
        self._places = [
            {
                agent: (policy, index * len(team) + seat)
                for policy, team in teams.items()
                for seat, agent in enumerate(team)
            }
            for index in range(self.count)
        ]
        self._now = {policy: Transition.blank(seats, self.count) for policy, seats in self.seats.items()}

    def reset(self, seeds: Sequence[int], once: bool = False) -> dict[str, Arrays]:
        self._once, self.finished = once, np.zeros(self.count, bool)
        for index, (env, seed) in enumerate(zip(self.envs, seeds, strict=True)):
            self._ages[index] = 0
            self._show(index, env.reset(seed=seed)[0])
        return {policy: now.obs for policy, now in self._now.items()}

    def step(self, actions: Mapping[str, Arrays]) -> dict[str, Transition]:
        chosen = {policy: actions_of(self.seats[policy].action_space, own) for policy, own in actions.items()}
        finals: dict[str, list[tuple[int, Arrays]]] = {policy: [] for policy in self.seats}
        for now in self._now.values():
            now.valid[:] = False
        for index in np.flatnonzero(~self.finished).tolist():
            try:
                self._step_one(index, chosen, finals)
            except InputError:
                raise
            except Exception as error:
                raise EnvError(f"env {self.offset + index} raised {error!r}") from error
        return {policy: now._replace(finals=finals[policy]) for policy, now in self._now.items()}

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _step_one(
        self, index: int, chosen: Mapping[str, Sequence[Any]], finals: dict[str, list[tuple[int, Arrays]]]
    ) -> None:
        env = self.envs[index]
        acting = {agent: self._places[index][agent] for agent in env.agents}
        obs, rewards, terminations, truncations, _ = env.step(
            {agent: chosen[policy][column] for agent, (policy, column) in acting.items()}
        )
        self._ages[index] += 1
        staying = {agent for agent in env.agents if not (terminations.get(agent) or truncations.get(agent))}
        over = not staying or self._ages[index] == self.limit
        self._show(index, obs)
        for agent, (policy, column) in acting.items():
            now, ended = self._now[policy], bool(terminations.get(agent))
            cut = bool(truncations.get(agent)) or (not ended and (over or agent not in staying))
            now.valid[column], now.reward[column] = True, rewards.get(agent, 0.0)
            now.terminated[column], now.truncated[column] = ended, cut
            if ended or cut:
                finals[policy].append((column, {name: values[column].copy() for name, values in now.obs.items()}))
        if over and self._once:
            self.finished[index] = True
        elif over:
            self._ages[index] = 0
            self._show(index, env.reset()[0])

    def _show(self, index: int, observations: Mapping[Any, Any]) -> None:
        for agent in self.envs[index].agents:
            if agent not in self._places[index]:
                raise InputError(f"agent {agent} joined, but is not among the environment's possible_agents")
            if agent not in observations:
                raise InputError(f"agent {agent} is among the environment's agents, but was given no observation")
        for agent, (policy, column) in self._places[index].items():
            if agent in observations:
                for name, value in self.seats[policy].observation(observations[agent]).items():
                    self._now[policy].obs[name][column] = value
