# Needs the box2d extra. Nothing is tuned, and 200 counts as solved.
name: lunar-lander-dqn
env: LunarLander-v3
algorithm: dqn
