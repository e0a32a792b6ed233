name: cartpole-keras
total_steps: 20_000
env: {id: CartPole-v1}
algorithm: {kind: "keras_actor:KerasPPO", rollout_length: 64, learning_rate: 1e-3}
network: {normalize_observations: false}  # the Keras weights expect raw observations
resources: {mode: eager}
