name: cartpole-memory
total_steps: 199_680
env: {id: CartPole-v1, num_envs: 16, wrappers: [hidden_velocities:HideVelocities]}
algorithm:
  kind: ppo
  rollout_length: 64
  minibatch_size: 256
  epochs: 8
  gamma: 0.98
  gae_lambda: 0.9
  learning_rate: {start: 2e-3, end: 0}
network: {memory: lstm, memory_size: 32, sequence_length: 8}
evaluation: {episodes: 200}
