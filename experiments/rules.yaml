# Each rule's return, and its value error against true returns, on a tuning seed.
format_version: 1  # the agents have the defaults of that version
steps: 50_000
seeds: [102]
eval_every: 5000
eval_episodes: 5
tasks:
  - {env: HalfCheetah-v5, score_range: [0, 9567]}
  - {env: Hopper-v5, score_range: [0, 3391]}
  - {env: HalfCheetah-v5, reward_delay: 20, score_range: [0, 9567]}
  - {env: Hopper-v5, reward_delay: 20, score_range: [0, 3391]}
agents:
  - {agent: em-td3, target_rule: one-step, label: one-step}
  - {agent: em-td3, target_rule: lean, label: lean}
  - {agent: em-td3, target_rule: max, label: max}
  - {agent: em-td3, target_rule: blend, blend: 0.8, label: blend 0.8}
  - {agent: em-td3, target_rule: twin, floor: true, label: twin}
