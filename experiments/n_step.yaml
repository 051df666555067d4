# Finds the one n_step that serves td3 best when rewards are late, on tuning seeds.
format_version: 1  # the agents have the defaults of that version
steps: 50_000
seeds: [102]
eval_every: 5000
eval_episodes: 5
reward_delay: 20
tasks:
  - {env: HalfCheetah-v5, score_range: [0, 9567]}
  - {env: Hopper-v5, score_range: [0, 3391]}
  - {env: Walker2d-v5, score_range: [0, 4413]}
agents:
  - {agent: td3, n_step: 3, label: 3-step}
  - {agent: td3, n_step: 5, label: 5-step}
  - {agent: td3, n_step: 10, label: 10-step}
  - {agent: td3, n_step: 20, label: 20-step}
  - {agent: td3, n_step: 40, label: 40-step}
