# Does the gain under delay hold on tasks that played no part in choosing the defaults?
seeds: [0, 1, 2]
eval_every: 5000
eval_episodes: 5
baseline: td3
tasks:
  - {env: Ant-v5, reward_delay: 20, steps: 30_000}
  - {env: Reacher-v5, reward_delay: episode, steps: 20_000, eval_episodes: 20}
  - {env: LunarLanderContinuous-v3, reward_delay: 20, steps: 40_000}
agents: [em-td3, td3]
