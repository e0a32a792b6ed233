# Trains two policies at once, and registers them as signals-speaker and signals-listener.
name: signals
total_steps: 20_000
env: {id: "signals:Signals", num_envs: 16}
policies:
  speaker: {agents: [speaker]}
  listener: {agents: [listener], network: {hidden: [32]}}
algorithm:
  kind: ppo
  rollout_length: 33
  minibatch_size: 264
  epochs: 4
  gamma: 0.8
  learning_rate: 3e-3
  entropy_coefficient: 0.02
