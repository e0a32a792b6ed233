name: cartpole-mellowmax
total_steps: 50_000
env: {id: CartPole-v1}
algorithm: {kind: "mellowmax:Mellowmax", omega: 20, learning_rate: 1e-3, minibatch_size: 64, n_step: 3}
network: {hidden: [64, 64]}
