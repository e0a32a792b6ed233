"""Records one policy's steps into preallocated rollout buffers."""

from dataclasses import dataclass

import numpy as np
import torch
from gymnasium import spaces

from policyline.rllib_core.batch.rollout import Rollout
from policyline.rllib_core.batch.rows import SampleBatch
from policyline.rllib_core.errors import TrainingError
from policyline.rllib_core.policy.spaces import Arrays
from policyline.rllib_core.sampling.actor import Actor
from policyline.rllib_core.sampling.envs import Transition

_FLAGS = ("terminated", "truncated", "valid")


@dataclass
class Tally:
    """Sums over the episodes that ended."""

    episodes: int = 0
    reward: float = 0.0
    steps: float = 0.0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.episodes + other.episodes, self.reward + other.reward, self.steps + other.steps)


class Recorder:
    """A rollout stays valid until `slots` more have been recorded. Only the bare minimum happens at each step."""

    def __init__(self, actor: Actor, length: int, slots: int, pinned: bool, first_env: int, per_env: int) -> None:
        self.actor, self.policy, self.length = actor, actor.policy, length
        self.first_env, self.per_env = first_env, per_env
        self.width = actor.rows
        self.action = {leaf.name: actor.outputs[leaf.name] for leaf in self.policy.action_leaves}
        self._obs = [(leaf.name, actor.inputs[leaf.name]) for leaf in self.policy.obs_leaves]
        self._kept = [(name, array) for name, array in actor.outputs.items() if name != "next_state"]
        self._state, self._noise_input = actor.inputs.get("state"), actor.inputs.get("noise")
        per_step = {name: np.zeros(self.width, bool) for name in _FLAGS} | dict(self._kept)
        per_step["reward"] = np.zeros(self.width, np.float32)
        if self._state is not None:
            per_step["state"] = self._state

        def allocate(like: np.ndarray, steps: int) -> np.ndarray:
            return torch.zeros((steps, *like.shape), dtype=torch.from_numpy(like).dtype, pin_memory=pinned).numpy()

        self._slots = [
            {name: allocate(like, length) for name, like in per_step.items()}
            | {name: allocate(like, length + 1) for name, like in self._obs}
            for _ in range(slots)
        ]

    def restart(self, obs: Arrays) -> None:
        for name, array in self._obs:
            array[...] = obs[name]
        if self._state is not None:
            self._state[...] = 0
        self._running = np.zeros(self.width, bool)
        self._so_far = np.zeros((2, self.width))
        self._elapsed = 0

    def begin(self, noise: np.ndarray) -> None:
        self._slots.append(self._slots.pop(0))
        self._buffers, self._noise = self._slots[0], noise
        self._finals: list[tuple[int, int, Arrays]] = []
        for name, array in self._obs:
            self._buffers[name][0] = array

    def act(self, t: int) -> Arrays:
        if self._noise_input is not None:
            self._noise_input[...] = self._noise[t]
        self.actor.run()
        buffers = self._buffers
        for name, array in self._kept:
            buffers[name][t] = array
        return self.action

    def record(self, t: int, transition: Transition) -> None:
        obs, reward, terminated, truncated, valid, finals = transition
        buffers = self._buffers
        for name, array in self._obs:
            buffers[name][t + 1] = array[...] = obs[name]
        buffers["reward"][t], buffers["valid"][t] = reward, valid
        buffers["terminated"][t], buffers["truncated"][t] = terminated, truncated
        if finals:
            self._finals += [(t, column, last) for column, last in finals]
        if self._state is not None:
            buffers["state"][t] = self._state
            running = valid & ~np.logical_or(terminated, truncated)
            np.multiply(self.actor.outputs["next_state"], running[:, None], out=self._state)

    def finish(self) -> tuple[Rollout, Tally]:
        self.check(self.length)
        steps = {name: buffer[: self.length] for name, buffer in self._buffers.items()}
        valid = steps["valid"]
        steps["terminated"] &= valid
        steps["truncated"] &= valid
        steps["reward"][~valid] = 0
        done = steps["terminated"] | steps["truncated"]
        running = np.concatenate([self._running[None], valid & ~done])
        end = np.concatenate([done[:-1], valid[-1:]])
        steps |= {"first": ~running[:-1], "end": end}
        self._running = running[-1]
        self._elapsed += self.length

        final = {name: self._buffers[name][1:][end] for name, _ in self._obs}
        if self._finals:
            position = end.cumsum().reshape(end.shape) - 1
            for t, column, last in self._finals:
                for name, value in last.items() if end[t, column] else ():
                    final[name][position[t, column]] = value
        rollout = Rollout(
            *(SampleBatch({name: torch.from_numpy(array) for name, array in part.items()}) for part in (steps, final))
        )
        if "parameters" in steps:
            rollout.steps["action_logp"] = self._log_probs(rollout.steps.pop("parameters"), rollout.steps)
        return rollout, self._tally(steps["reward"], valid, done)

    def check(self, steps: int) -> None:
        """Refuses values that would poison learning, naming the first."""
        problems = []
        for leaf in self.policy.obs_leaves:
            values = self._buffers[leaf.name][: steps + 1]
            if isinstance(leaf.space, spaces.Discrete | spaces.MultiDiscrete):
                low, high = leaf.bounds
                problems += _first((values >= low) & (values <= high), 0, f"{leaf.name} is outside {leaf.space}")
            elif leaf.continuous:
                problems += _first(np.isfinite(values), 0, f"{leaf.name} is not finite")
                bad = [(t + 1, column) for t, column, last in self._finals if not np.isfinite(last[leaf.name]).all()]
                problems += [(*where, f"{leaf.name} is not finite") for where in bad]
        good_rewards = np.isfinite(self._buffers["reward"][:steps]) | ~self._buffers["valid"][:steps]
        problems += _first(good_rewards, 1, "reward is not finite")
        if problems:
            t, column, what = min(problems)
            raise TrainingError(
                f"env {self.first_env + column // self.per_env} at its step {self._elapsed + t}: {what}"
            )

    def _log_probs(self, parameters: torch.Tensor, steps: SampleBatch) -> torch.Tensor:
        if self._noise_input is None:
            return torch.zeros(self.length, self.width)
        rows = SampleBatch(steps.under("action"), parameters=parameters).map(lambda column: column.flatten(0, 1))
        rows = rows.to(self.policy.device)
        with torch.no_grad():
            return self.policy.log_prob(rows["parameters"], rows).view(self.length, self.width).cpu()

    def _tally(self, reward: np.ndarray, valid: np.ndarray, done: np.ndarray) -> Tally:
        amounts = np.array([reward, valid], np.float64)
        if not done.any():
            self._so_far += amounts.sum(1)
            return Tally()
        ended = np.logical_or.accumulate(done[::-1])[::-1]
        closed = (amounts * ended).sum(1) + self._so_far * ended[0]
        self._so_far = self._so_far + amounts.sum(1) - closed
        return Tally(int(done.sum()), *closed.sum(1).tolist())


def _first(good: np.ndarray, shift: int, what: str) -> list[tuple[int, int, str]]:
    if good.all():
        return []
    t, column = np.argwhere(~good)[0][:2].tolist()
    return [(t + shift, column, what)]
