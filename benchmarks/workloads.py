"""The training workloads, in policyline's words. Each peer's script translates them."""

from typing import NamedTuple

from launch import HERE


class Workload(NamedTuple):
    spec: dict
    peers: tuple[str, ...]

    @property
    def description(self):
        env, algorithm, network = (self.spec[part] for part in ("env", "algorithm", "network"))
        unit = "epoch" if "epochs" in algorithm else "update"
        repeats = f"{algorithm[f'{unit}s']} {unit}{'s' * (algorithm[f'{unit}s'] > 1)}"
        layers = "-".join(map(str, network["hidden"])) or "CNN"
        memory = f"LSTM {network['memory_size']}, " if "memory" in network else ""
        return (
            f"{algorithm['kind'].upper()}, {env['id'].rpartition(':')[2]}; {env['num_envs']} × "
            f"{algorithm['rollout_length']}; {repeats} of {algorithm['minibatch_size']:,}; {memory}{layers}"
        )


def _workload(env, envs, algorithm, network, steps, peers):
    spec = {"env": {"id": env, "num_envs": envs}, "algorithm": algorithm, "network": network, "total_steps": steps}
    # A long run would be compiled by default. Unrolled memory takes minutes to compile, so that one stays traced.
    return Workload(spec | {"resources": {"mode": "traced" if "memory" in network else "compiled"}}, peers)


def ppo(env, envs, rollout, minibatch, epochs, steps, peers=("SB3", "SBX"), network=None, **more):
    settings = {"kind": "ppo", "rollout_length": rollout, "minibatch_size": minibatch, "epochs": epochs, **more}
    return _workload(env, envs, settings, {"hidden": [64, 64], **(network or {})}, steps, peers)


def replay(kind, env, envs, rollout, minibatch, updates, steps, hidden, **more):
    settings = {"kind": kind, "rollout_length": rollout, "minibatch_size": minibatch, "updates": updates}
    settings |= {"capacity": 100_000, "learning_starts": 0, **more}
    if kind == "dqn":
        # The peers' DQN is not double. It skips its network on a random step, so epsilon is part of the workload.
        settings |= {"double": False, "exploration": {"kind": "epsilon_greedy", "amount": 0.05}}
    return _workload(env, envs, settings, {"hidden": hidden}, steps, ("SB3", "SBX"))


_ALL = ("SB3", "SBX", "RLlib")
_LSTM = {"memory": "lstm", "memory_size": 64, "sequence_length": 32}
WORKLOADS = {
    "A": ppo("CartPole-v1", 8, 32, 256, 20, 102_400, _ALL),
    "B": ppo("CartPole-v1", 64, 128, 2048, 4, 819_200, _ALL),
    "C": ppo("HalfCheetah-v5", 8, 256, 64, 10, 204_800, _ALL),
    # The peers move their target between bursts of updates.
    "D": replay("dqn", "CartPole-v1", 1, 256, 64, 128, 25_600, [256, 256], target_interval=128),
    "E": replay("sac", "Pendulum-v1", 1, 1, 256, 1, 1_200, [256, 256]),
    "F": ppo("envs:Drift-v0", 12, 96, 192, 5, 115_200, network={"hidden": [96, 96]}),
    "G": replay("dqn", "LunarLander-v3", 4, 8, 32, 8, 32_000, [128, 128]),
    "H": replay("sac", "Reacher-v5", 8, 4, 64, 32, 8_000, [96, 96]),
    "Memory": ppo("CartPole-v1", 8, 32, 256, 10, 20_480, ("sb3-contrib",), _LSTM),
    "Dict": ppo("envs:Stock-v0", 16, 64, 256, 4, 153_600, ("SB3",)),
    "Images": ppo("envs:Frames-v0", 8, 32, 128, 3, 3_072, network={"hidden": []}),
    "APPO": ppo("CartPole-v1", 16, 32, 512, 1, 307_200, ("RLlib",), kind="appo", lag=1),
    "Policies": ppo("signals:Signals", 16, 33, 264, 4, 105_600, ("RLlib",)),
}
WORKLOADS["Policies"].spec.update(
    folder=str(HERE.parent / "examples/multi_agent"),
    policies={name: {"agents": [name]} for name in ("speaker", "listener")},
)
