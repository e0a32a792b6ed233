name: cartpole-dqn
total_steps: 49_000
env: {id: CartPole-v1, num_envs: 8}
algorithm:
  kind: dqn
  rollout_length: 16
  updates: 24
  n_step: 8
  dueling: true
  target_interval: 250
  learning_rate: {start: 1e-3, end: 1e-4}
network: {hidden: [64, 64]}
evaluation: {validations: 20}
