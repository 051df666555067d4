# Does the default solve the usual first tasks? A run stops at the first evaluation that does.
steps: 60_000
seeds: [0, 1, 2]
eval_every: 2500
snapshots: 0
tasks:
  - {env: Taxi-v4, solved: 5, stop_return: 5, eval_episodes: 20}
  - {env: CartPole-v1, solved: 475, stop_return: 475}
  - {env: Acrobot-v1, solved: -100, stop_return: -100}
agents: [em-dqn]
