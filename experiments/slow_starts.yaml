# Two tasks on which a seed may have little to show early. It needs: pip install shimmy dm_control
steps: 50_000
seeds: [0]
eval_every: 10_000
eval_episodes: 3

tasks:
  - BipedalWalker-v3
  - {env: shimmy:dm_control/finger-spin-v0, name: finger-spin}
agents: [em-td3]
