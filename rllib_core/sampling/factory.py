"""Makes environments from their settings."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.sampling.config import EnvConfig, WrapperConfig
from policyline.rllib_core.sampling.envs import Envs
from policyline.rllib_core.sampling.multi_agent import MultiAgentEnvs
from policyline.rllib_core.sampling.plain import PlainEnvs
from policyline.rllib_core.sampling.vector import PoolEnvs, VectorEnvs
from policyline.rllib_core.settings import import_named

_FEWEST_NATIVE = 4
"""Below this many environments, NumPy's overhead makes a vector form the slower one."""


@contextmanager
def _as_input_error(config: EnvConfig) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (gymnasium.error.Error, ImportError, TypeError, ValueError, AssertionError, OSError) as error:
        raise InputError(f"cannot make env.id {config.id}: {error}") from error


def _resolve(config: EnvConfig) -> Any:
    """The registered `EnvSpec`, or the callable that the id names."""
    module, _, name = config.id.rpartition(":")
    if module or name.startswith("ALE/"):
        found = getattr(importlib.import_module(module or "ale_py"), name, None)
        if callable(found):
            return found
    return gymnasium.spec(name)


def make_env(config: EnvConfig, **kwargs: Any) -> Any:
    """One Gymnasium or PettingZoo environment, wrapped. `kwargs` add to the configured ones."""
    with _as_input_error(config):
        source, kwargs = _resolve(config), config.kwargs | kwargs
        limit = config.max_episode_steps
        if atari := any(wrapper.kind == "atari" for wrapper in config.wrappers):
            kwargs.setdefault("frameskip", 1)
        if not callable(source):
            env = gymnasium.make(source, None if atari else limit, disable_env_checker=True, **kwargs)
        else:
            env = source(**kwargs)
            if limit and not atari and isinstance(env, gymnasium.Env):
                env = gymnasium.wrappers.TimeLimit(env, limit)
        for wrapper in config.wrappers:
            env = _wrap(env, wrapper)
        # Inside Atari's preprocessing a limit would count frames rather than the policy's steps.
        return gymnasium.wrappers.TimeLimit(env, limit) if atari and limit else env


def _wrap(env: Any, wrapper: WrapperConfig) -> Any:
    if wrapper.kind == "atari":
        return gymnasium.wrappers.FrameStackObservation(gymnasium.wrappers.AtariPreprocessing(env, **wrapper.kwargs), 4)
    kind = import_named(wrapper.kind if ":" in wrapper.kind else f"gymnasium.wrappers:{wrapper.kind}")
    if kind in (gymnasium.wrappers.NormalizeObservation, gymnasium.wrappers.NormalizeReward):
        raise InputError(
            f"env.wrappers: {wrapper.kind} keeps statistics that evaluation and exports would lack; use "
            "network.normalize_observations and algorithm.normalize_rewards"
        )
    return kind(env, **wrapper.kwargs)


def _vector_form(config: EnvConfig, count: int) -> Envs | None:
    limit = {"max_episode_steps": config.max_episode_steps} if config.max_episode_steps else {}
    kwargs: dict[str, Any] = config.kwargs | limit
    if config.backend in ("native", "envpool") and config.wrappers:
        raise InputError(f"env.wrappers need env.backend plain or auto, not {config.backend}")
    if config.backend == "envpool":
        import envpool

        return PoolEnvs(lambda seed: envpool.make_gymnasium(config.id, num_envs=count, seed=seed, **kwargs))
    source = _resolve(config)
    if config.backend == "native" or (not callable(source) and source.entry_point is None):
        return VectorEnvs(gymnasium.make_vec(source, count, "vector_entry_point", **kwargs))
    if config.backend == "plain" or config.wrappers or count < _FEWEST_NATIVE:
        return None
    # Atari's vector form preprocesses its frames, so it is another environment.
    if callable(source) or not source.vector_entry_point or source.namespace == "ALE":
        return None
    return VectorEnvs(gymnasium.make_vec(source, count, "vector_entry_point", **kwargs))


def make_envs(config: EnvConfig, count: int, offset: int = 0, most_plain: int | None = None) -> Envs:
    """`count` environments, numbered from `offset`; at most `most_plain` if each is an object of its own."""
    with _as_input_error(config):
        envs = _vector_form(config, count)
    if envs is None:
        copies = [make_env(config) for _ in range(min(count, most_plain or count))]
        if hasattr(copies[0], "possible_agents"):
            if hasattr(copies[0], "agent_iter"):
                raise InputError(f"env.id {config.id} takes turns; name the environment's parallel_env")
            return MultiAgentEnvs(copies, config.agents, offset, config.max_episode_steps)
        if not isinstance(copies[0], gymnasium.Env):
            raise InputError(f"env.id {config.id} gives a {type(copies[0]).__name__}, not an environment")
        envs = PlainEnvs(copies, offset)
    if config.agents:
        raise InputError(f"policies needs a PettingZoo parallel environment, and {config.id} has one agent")
    return envs
