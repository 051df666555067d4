# The model-based agents, with their defaults and with learnt rewards.
seeds: [0, 1, 2]
tasks: [{env: Pendulum-v1, solved: -400}]
agents:
  - {agent: rs-mpc, steps: 10_000, eval_every: 2500}
  - {agent: me-trpo, steps: 15_000, eval_every: 2500}
