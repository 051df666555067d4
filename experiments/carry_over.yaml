# Does the gain under delay hold on a task, and at delays, that played no part in choosing defaults?
format_version: 1  # the agents have the defaults of that version
steps: 50_000
seeds: [0, 1, 2]
eval_every: 5000
eval_episodes: 5
baseline: td3

# In the aggregate, 1 is TD3's published return after 1,000,000 steps.
tasks:
  - {env: Ant-v5, reward_delay: 20, group: delayed, score_range: [0, 4243]}
  - {env: HalfCheetah-v5, reward_delay: 50, group: delayed, score_range: [0, 9567]}
  - {env: Walker2d-v5, reward_delay: 10, group: delayed, score_range: [0, 4413]}

agents:
  - td3
  - em-td3
