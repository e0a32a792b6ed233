"""The training workloads, in policyline's words. Each peer's script translates them."""


def _ppo(env, envs, rollout, minibatch, epochs, steps, **network):
    settings = {"kind": "ppo", "rollout_length": rollout, "minibatch_size": minibatch, "epochs": epochs}
    peers = ["sb3-contrib"] if network.get("memory") else ["sb3", "sbx", "rllib"]
    return _workload(env, envs, settings, {"hidden": [64, 64], **network}, steps, peers)


def _replay(kind, env, envs, rollout, minibatch, updates, steps, hidden, **more):
    settings = {"kind": kind, "rollout_length": rollout, "minibatch_size": minibatch, "updates": updates}
    settings |= {"capacity": 100_000, "learning_starts": 0, **more}
    return _workload(env, envs, settings, {"hidden": hidden}, steps, ["sb3", "sbx"])


def _workload(env, envs, algorithm, network, steps, peers):
    spec = {"env": {"id": env, "num_envs": envs}, "algorithm": algorithm, "network": network, "total_steps": steps}
    # A long run would be compiled by default. Unrolled memory takes minutes to compile, so that one stays traced.
    spec["resources"] = {"mode": "traced" if network.get("memory") else "compiled"}
    return {"spec": spec, "peers": peers}


WORKLOADS = {
    "A": _ppo("CartPole-v1", 8, 32, 256, 20, 204_800),
    "B": _ppo("CartPole-v1", 64, 128, 2048, 4, 1_638_400),
    "C": _ppo("HalfCheetah-v5", 8, 256, 64, 10, 204_800),
    # The peers' DQN is not double, and moves its target once between bursts of updates.
    "D": _replay(
        "dqn",
        "CartPole-v1",
        1,
        256,
        64,
        128,
        25_600,
        [256, 256],
        double=False,
        target_interval=128,
        exploration={"kind": "epsilon_greedy", "amount": 0.05},
    ),
    "E": _replay("sac", "Pendulum-v1", 1, 1, 256, 1, 2_000, [256, 256]),
    "R": _ppo("CartPole-v1", 8, 32, 256, 10, 76_800, memory="lstm", memory_size=64, sequence_length=32),
}
