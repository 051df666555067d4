# Does credit leave a goal's reward where it is? If so, each pair of runs is the same run.
seeds: [0, 1, 2]
eval_episodes: 20
tasks:
  - {env: FrozenLake-v1, group: discrete, steps: 15_000}
  - env: MiniGrid-SimpleCrossingS9N3-v0
    name: MiniGrid maze
    group: discrete
    steps: 15_000
    gamma: 0.9
    eval_episodes: 1
    convolutions: false
    wrappers:
      - FixedSeed: {seed: 0}
      - minigrid.wrappers:FullyObsWrapper
      - minigrid.wrappers:ImgObsWrapper
  - env: gymnasium_robotics:PointMaze_UMaze-v3
    name: PointMaze
    group: continuous
    steps: 12_000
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
  - {agent: em-dqn, tasks: [discrete]}
  - {agent: em-dqn, redistribute: false, label: em-dqn without credit, tasks: [discrete]}
  - {agent: em-td3, tasks: [continuous]}
  - {agent: em-td3, redistribute: false, label: em-td3 without credit, tasks: [continuous]}
