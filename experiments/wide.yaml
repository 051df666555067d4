# Bodies with 8 to 17 actions, and the forces of contacts among their inputs. Rewards are dense.
# The quadruped earns little until it is upright. It needs: pip install shimmy dm_control
steps: 100_000
seeds: [0, 1, 2]
eval_every: 10_000
eval_episodes: 5

tasks:
  - Ant-v5
  - Humanoid-v5
  - {env: shimmy:dm_control/quadruped-walk-v0, name: quadruped-walk, score_range: [0, 1000]}
agents: [em-td3]
