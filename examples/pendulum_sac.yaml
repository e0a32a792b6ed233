name: pendulum-sac
total_steps: 19_968
env: {id: Pendulum-v1, num_envs: 8}
algorithm: {kind: sac, learning_rate: 1e-3, minibatch_size: 128}
network: {hidden: [64, 64]}
