# A short check of the default recipe, on a seed that mujoco.yaml does not report.
steps: 50_000
seeds: [102]
eval_every: 5000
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

agents:
  - td3
  - em-td3
