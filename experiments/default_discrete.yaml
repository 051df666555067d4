# Do the defaults solve the usual first tasks, and stay there? They were chosen on seeds 100 and 101.
steps: 100_000
seeds: [0, 1, 2]
eval_every: 5000
baseline: dqn
tasks:
  - {env: Taxi-v4, solved: 5, eval_episodes: 20}
  - {env: CartPole-v1, solved: 475}
  - {env: Acrobot-v1, solved: -100}
agents: [em-dqn, dqn]
