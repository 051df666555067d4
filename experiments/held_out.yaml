# Tasks on which no default was chosen: six of the DeepMind Control Suite (Tassa et al., 2018).
# An action is not repeated, so a step is one of the simulator's. It needs: pip install shimmy dm_control
steps: 100_000
seeds: [0, 1, 2]
eval_every: 10_000
eval_episodes: 5

tasks:
  - {env: shimmy:dm_control/cartpole-swingup_sparse-v0, name: cartpole-swingup_sparse, score_range: [0, 1000]}
  - {env: shimmy:dm_control/walker-walk-v0, name: walker-walk, score_range: [0, 1000]}
  - {env: shimmy:dm_control/reacher-hard-v0, name: reacher-hard, score_range: [0, 1000]}
  - {env: shimmy:dm_control/cheetah-run-v0, name: cheetah-run, score_range: [0, 1000]}
  - {env: shimmy:dm_control/hopper-stand-v0, name: hopper-stand, score_range: [0, 1000]}
  - {env: shimmy:dm_control/finger-turn_easy-v0, name: finger-turn_easy, score_range: [0, 1000]}

agents: [em-td3]
