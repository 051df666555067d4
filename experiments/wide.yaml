# Bodies with many inputs, 105 and 348, of which 78 are the forces of contacts. Rewards are dense.
steps: 100_000
seeds: [0, 1, 2]
eval_every: 10_000
eval_episodes: 5

tasks: [Ant-v5, Humanoid-v5]
agents: [em-td3]
