# After signals.yaml: a new listener learns the language of that run's speaker, which stays as it is.
name: new
total_steps: 10_000
env: {id: "signals:Signals", num_envs: 16}
policies:
  speaker: {agents: [speaker], frozen: true, start_from: "models:/signals-speaker@champion"}
  listener: {agents: [listener]}
algorithm: {kind: ppo, rollout_length: 33, minibatch_size: 264, epochs: 4, gamma: 0.8, learning_rate: 3e-3}
