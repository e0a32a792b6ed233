name: offers
total_steps: 2000
data:
  path: logs/
  one_step: true
  held_out: 0.25
  columns: {obs.segment: segment, obs.basket: basket, action: offer, reward: profit, action_prob: chance}
# The logs try every offer, so there is little to be conservative about.
algorithm: {kind: cql, conservatism: 0.02}
network: {hidden: [32, 32]}
