name: acrobot-dqn
total_steps: 99_968
env: {id: Acrobot-v1, num_envs: 8}
algorithm:
  kind: dqn
  rollout_length: 16
  updates: 32
  minibatch_size: 128
  n_step: 3
  dueling: true
  learning_rate: {start: 1e-3, end: 1e-4}
network: {hidden: [128, 128]}
