"""Small specs, and short runs of them."""

from contract import SPACES, build

from policyline.rllib_core.offline.writer import write_episodes
from policyline.rllib_core.ops.conversion import copy_tensors
from policyline.rllib_core.sampling.config import EnvConfig
from policyline.rllib_core.sampling.episodes import play
from policyline.rllib_core.training.spec_file import parse_spec
from policyline.rllib_core.training.trainer import Trainer

_FRESH = {"rollout_length": 10, "minibatch_size": 16, "epochs": 2}
_REPLAY = {"rollout_length": 10, "minibatch_size": 16, "updates": 4, "learning_starts": 0, "capacity": 100}
_LOGS = {"minibatch_size": 16, "updates": 4}
SMALL = {"ppo": _FRESH, "appo": _FRESH, "dqn": _REPLAY, "sac": _REPLAY, "bc": _LOGS, "cql": _LOGS, "iql": _LOGS}


def small_spec(kind="ppo", space="discrete", memory=None, overrides=(), logs=None):
    """A run of about three iterations. An offline one writes its logs into the folder `logs`."""
    env = {"id": "contract:SpaceEnv", "kwargs": {"space": space}, "num_envs": 3}
    settings = {
        "name": "small",
        "total_steps": 90,
        "env": env,
        "algorithm": {"kind": kind, **SMALL[kind]},
        "network": {"hidden": [8], "memory": memory, "memory_size": 4, "sequence_length": 4},
        "evaluation": {"validations": 0},
    }
    if SMALL[kind] is _LOGS:
        if not any(logs.glob("*.parquet")):
            played = play({"default": build("ppo", space).policy}, EnvConfig(**env), 12, 0, explore=True, record=True)
            write_episodes(played["default"].columns, str(logs), *SPACES[space], False)
        settings |= {"total_steps": 12, "data": {"path": str(logs)}}
    return parse_spec(settings, overrides)


def state_of(trainer):
    return copy_tensors(trainer.pipeline.learners.state_dict())


def trained_state(spec, cache=None):
    with Trainer(spec, cache) as trainer:
        trainer.run()
        return state_of(trainer)
