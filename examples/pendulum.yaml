name: pendulum
total_steps: 98_304
env: {id: Pendulum-v1, num_envs: 8}
algorithm: {kind: ppo, rollout_length: 256, minibatch_size: 128, gamma: 0.95, learning_rate: {start: 2e-3, end: 0}, initial_log_std: -0.5}
