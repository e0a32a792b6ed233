name: offers
total_steps: 2000
data:
  path: logs/
  one_step: true
  held_out: 0.25
  columns: {obs.segment: segment, obs.basket: basket, action: offer, reward: profit, action_prob: chance}
algorithm: {kind: cql}
network: {hidden: [32, 32]}
