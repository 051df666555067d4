# How well does the default agent learn? Every agent has its defaults, chosen on seeds from 100 up.
steps: 100_000
seeds: [0, 1, 2, 3, 4]
eval_every: 10_000
eval_episodes: 5
baseline: td3

# In the aggregates, 1 is TD3's published return after 1,000,000 steps.
tasks:
  - {env: HalfCheetah-v5, group: dense, score_range: [0, 9567]}
  - {env: Hopper-v5, group: dense, score_range: [0, 3391]}
  - {env: Walker2d-v5, group: dense, score_range: [0, 4413]}
  - {env: HalfCheetah-v5, reward_delay: 20, group: delayed, score_range: [0, 9567]}
  - {env: Hopper-v5, reward_delay: 20, group: delayed, score_range: [0, 3391]}
  - {env: Walker2d-v5, reward_delay: 20, group: delayed, score_range: [0, 4413]}
  - {env: HalfCheetah-v5, reward_delay: episode, group: at the end, score_range: [0, 9567]}
  - {env: Hopper-v5, reward_delay: episode, group: at the end, score_range: [0, 3391]}
  - {env: Walker2d-v5, reward_delay: episode, group: at the end, score_range: [0, 4413]}

agents:
  - em-td3
  - {agent: td3, tasks: [dense]}
