# Sparse rewards, with and without demonstrations. make_data.sh records them.
seeds: [0, 1, 2]
tasks:
  - name: MiniGrid maze
    group: grid
    solved: 0.9
    steps: 15_000
    eval_every: 500
    eval_episodes: 1
    env: MiniGrid-SimpleCrossingS9N3-v0
    gamma: 0.9
    convolutions: false
    wrappers:
      - FixedSeed: {seed: 0}
      - minigrid.wrappers:FullyObsWrapper
      - minigrid.wrappers:ImgObsWrapper
  - name: PointMaze
    group: point
    solved: 0.9
    steps: 16_000
    eval_every: 2000
    eval_episodes: 20
    env: gymnasium_robotics:PointMaze_UMaze-v3
    hidden: 128,128
    wrappers: [{FilterObservation: {filter_keys: [observation]}}]
    env_kwargs:
      continuing_task: false
      maze_map:
        - [1, 1, 1, 1, 1, 1]
        - [1, g, 0, 0, 0, 1]
        - [1, 1, 1, 1, 0, 1]
        - [1, 0, 0, 0, 0, 1]
        - [1, 1, 1, 1, 1, 1]
agents:
  - {agent: dqn, tasks: [grid]}
  - {agent: dqfd, tasks: [grid], data: [experiments/data/grid.pkl]}
  - {agent: ddpg, tasks: [point]}
  - {agent: ddpgfd, tasks: [point], data: [experiments/data/point.pkl]}
