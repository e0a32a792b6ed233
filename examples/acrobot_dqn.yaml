name: acrobot-dqn
total_steps: 99_968
env: {id: Acrobot-v1, num_envs: 8}
algorithm:
  kind: dqn
  rollout_length: 16
  updates: 128
  minibatch_size: 128
  capacity: 50_000
  gamma: 0.98
  n_step: 3
  dueling: true
  learning_rate: {start: 1e-3, end: 0}
  exploration: {amount: 0.1}
network: {hidden: [128, 128]}
evaluation: {validation_episodes: 64}
