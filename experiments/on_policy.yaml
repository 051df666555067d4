# The on-policy agents, with their defaults.
steps: 100_000
seeds: [0, 1, 2]
eval_every: 10_000
tasks:
  - {env: CartPole-v1, solved: 475}
  - {env: Pendulum-v1, solved: -250, group: pendulum}
agents:
  - ppo
  - {agent: vac, tasks: [CartPole-v1]}
