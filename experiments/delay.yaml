# The rivals of default.yaml's em-td3, over its first 40,000 steps with rewards every 20.
steps: 40_000
seeds: [0, 1, 2, 3, 4]
eval_every: 10_000
eval_episodes: 5
baseline: td3

# In the aggregates, 1 is TD3's published return after 1,000,000 steps.
tasks:
  - {env: HalfCheetah-v5, reward_delay: 20, group: delayed, score_range: [0, 9567]}
  - {env: Hopper-v5, reward_delay: 20, group: delayed, score_range: [0, 3391]}
  - {env: Walker2d-v5, reward_delay: 20, group: delayed, score_range: [0, 4413]}

agents:
  - td3
  - agent: em-td3
    redistribute: false
    relabel: experiments.even_spread:EvenSpread
    label: even spread
