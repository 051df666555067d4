# Twelve actions, and hardly a reward until the body is upright. It needs: pip install shimmy dm_control
steps: 100_000
seeds: [0, 1, 2]
eval_every: 10_000
eval_episodes: 5

tasks: [{env: shimmy:dm_control/quadruped-walk-v0, name: quadruped-walk, score_range: [0, 1000]}]
agents:
  - em-td3
  - {agent: em-td3, label: defaults for few actions, exploration_noise: 0.2, learning_rate: 0.002}
