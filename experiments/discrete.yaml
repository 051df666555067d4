# DQN, with episodic targets, and with trajectories joined. A task's settings hold for all three,
# and were chosen on seed 100.
seeds: [0, 1, 2]
baseline: dqn
tasks:
  - {env: Taxi-v4, group: tabular, score_range: [-200, 8], solved: 5,
     steps: 36_000, eval_every: 2000, eval_episodes: 20, gamma: 0.9, epsilon: 0.5}
  - {env: FrozenLake-v1, name: FrozenLake without slip, group: tabular, score_range: [0, 1], solved: 1,
     env_kwargs: {is_slippery: false}, steps: 6000, eval_every: 100, eval_episodes: 1, gamma: 0.9}
  - {env: FrozenLake-v1, name: FrozenLake with slip, group: tabular, score_range: [0, 1], solved: 0.7,
     steps: 12_000, eval_every: 500, eval_episodes: 50}
  # One fixed maze of three walls, seen whole.
  - env: MiniGrid-SimpleCrossingS9N3-v0
    name: MiniGrid maze
    group: tabular
    score_range: [0, 1]
    solved: 0.9
    steps: 15_000
    gamma: 0.9
    eval_every: 500
    eval_episodes: 1
    convolutions: false
    wrappers:
      - FixedSeed: {seed: 0}
      - minigrid.wrappers:FullyObsWrapper
      - minigrid.wrappers:ImgObsWrapper
agents:
  - dqn
  - em-dqn
  - {agent: em-dqn, merge: exact, label: em-dqn merged}
