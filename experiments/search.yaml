# Two tasks that pay nothing until their goal is reached. It needs: pip install shimmy dm_control
steps: 30_000
seeds: [0, 1, 2, 3, 4]
eval_every: 10_000
eval_episodes: 5

tasks:
  - {env: shimmy:dm_control/finger-spin-v0, name: finger-spin, score_range: [0, 1000]}
  - {env: shimmy:dm_control/ball_in_cup-catch-v0, name: ball_in_cup-catch, score_range: [0, 1000]}
agents:
  - {agent: em-td3, label: with search}
  - {agent: em-td3, label: without, search: false}
