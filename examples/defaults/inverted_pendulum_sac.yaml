# Needs the mujoco extra. Nothing is tuned, and the most that an episode can earn is 1,000.
name: inverted-pendulum-sac
total_steps: 10_000
env: InvertedPendulum-v5
algorithm: sac
