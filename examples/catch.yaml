name: catch
total_steps: 20_000
env: {id: catch:Catch, num_envs: 16}
algorithm: {kind: ppo, rollout_length: 32, epochs: 4, gamma: 0.9, learning_rate: 1e-3, entropy_coefficient: 0.01}
network: {hidden: []}
