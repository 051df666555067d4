# The other off-policy agents, with their defaults.
seeds: [0, 1, 2]
tasks:
  - {env: Pendulum-v1, steps: 10_000, eval_every: 1000, solved: -200}
  - {env: HalfCheetah-v5, steps: 50_000, eval_every: 10_000, eval_episodes: 5, group: cheetah}
agents:
  - sac
  - {agent: em-sac, tasks: [Pendulum-v1]}
  - {agent: noisy-td3, tasks: [Pendulum-v1]}
  - {agent: emac, tasks: [Pendulum-v1]}
