# Needs the mujoco extra.
name: half-cheetah
total_steps: 999_424
env: {id: HalfCheetah-v5, num_envs: 8}
algorithm:
  kind: ppo
  rollout_length: 256
  minibatch_size: 128
  gamma: 0.98
  gae_lambda: 0.92
  initial_log_std: -1.0
  learning_rate: {start: 5e-4, end: 0}
network: {activation: relu}
evaluation: {episodes: 50, validation_episodes: 4}
