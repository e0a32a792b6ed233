name: acrobot
total_steps: 999_424
env: {id: Acrobot-v1, num_envs: 16}
algorithm: {kind: ppo, rollout_length: 256, minibatch_size: 256, epochs: 4, learning_rate: {start: 1e-3, end: 0}}
