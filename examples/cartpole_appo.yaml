# Two Ray actors sample the next batch while the learner works on this one.
name: cartpole-appo
total_steps: 100_000
env: {id: CartPole-v1, num_envs: 16}
algorithm:
  kind: appo
  lag: 1
  rollout_length: 32
  minibatch_size: 256
  epochs: 10
  gamma: 0.98
  gae_lambda: 0.8
  learning_rate: {start: 1e-3, end: 0}
resources: {samplers: 2}
