# policyline collect models:/cartpole@champion --episodes 40 --out examples/offline/logs/cartpole
name: cartpole-bc
total_steps: 3_000
data: {path: logs/cartpole}
env: CartPole-v1  # Only to judge the result. Without it, held-out logs do that.
algorithm: bc
network: {hidden: [64, 64]}
