name: cartpole
total_steps: 50_000
env: {id: CartPole-v1, num_envs: 8}
algorithm:
  kind: ppo
  rollout_length: 32
  minibatch_size: 256
  epochs: 20
  gamma: 0.98
  gae_lambda: 0.8
  learning_rate: 1e-3
  normalize_rewards: false
