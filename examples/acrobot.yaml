name: acrobot
total_steps: 999_424
env: {id: Acrobot-v1, num_envs: 16}
algorithm:
  kind: ppo
  minibatch_size: 256
  entropy_coefficient: 0.01
  learning_rate: {start: 1e-3, end: 0}
