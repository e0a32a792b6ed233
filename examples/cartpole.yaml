name: cartpole
total_steps: 60_000
env: {id: CartPole-v1, num_envs: 8}
algorithm:
  kind: ppo
  rollout_length: 32
  minibatch_size: 256
  epochs: 20
  gamma: 0.98
  gae_lambda: 0.8
  learning_rate: {start: 1e-3, end: 0}
  clip: {start: 0.2, end: 0}
