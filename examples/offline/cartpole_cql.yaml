# Logs of mixed skill suit it: collect from a champion and from `uniform` into the same folder.
name: cartpole-cql
total_steps: 6_000
data: {path: logs/cartpole}
env: CartPole-v1
algorithm: {kind: cql, learning_rate: 1e-3, conservatism: 0.2, target_interval: 50, gamma: 0.98}
network: {hidden: [64, 64]}
