# Needs the box2d extra.
name: lunar-lander
total_steps: 999_424
env: {id: LunarLander-v3, num_envs: 16}
algorithm:
  kind: ppo
  rollout_length: 512
  minibatch_size: 256
  epochs: 6
  gamma: 0.999
  gae_lambda: 0.98
  entropy_coefficient: 0.01
  learning_rate: {start: 1e-3, end: 0}
