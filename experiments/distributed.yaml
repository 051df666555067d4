# The distributed agents, with their defaults and so with two workers. Run it with --workers 1.
seeds: [0, 1, 2]
tasks:
  - {env: CartPole-v1, solved: 450}
  - {env: Pendulum-v1, solved: -200, group: pendulum}
agents:
  - {agent: apex-dqn, tasks: [CartPole-v1], steps: 150_000, eval_every: 2500, stop_return: 450}
  - {agent: impala, tasks: [CartPole-v1], steps: 300_000, eval_every: 5000, stop_return: 450}
  - {agent: apex-td3, tasks: [Pendulum-v1], steps: 50_000, eval_every: 1000, stop_return: -200}
