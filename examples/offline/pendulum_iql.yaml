# Logs of mixed skill suit it: collect from a champion and from `uniform` into the same folder.
name: pendulum-iql
total_steps: 8_000
data: {path: logs/pendulum}
env: Pendulum-v1
algorithm: {kind: iql, learning_rate: 1e-3, tau: 0.02, gamma: 0.97}
network: {hidden: [64, 64]}
evaluation: {episodes: 200}
