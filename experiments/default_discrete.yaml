# Does the default solve the usual first tasks, and do they stay solved?
steps: 100_000
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19]
eval_every: 5000
snapshots: 0
tasks:
  - {env: Taxi-v4, solved: 5, eval_episodes: 20}
  - {env: CartPole-v1, solved: 475}
  - {env: Acrobot-v1, solved: -100}
agents: [em-dqn]
