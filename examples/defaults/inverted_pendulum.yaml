# Needs the mujoco extra. Nothing is tuned, and the most that an episode can earn is 1,000.
name: inverted-pendulum
env: InvertedPendulum-v5
