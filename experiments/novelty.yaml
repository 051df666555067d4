# Does novelty find a reward that the plain learners miss? It was tuned on seeds 100 and 101.
# A run stops at the first evaluation that solves its task.
steps: 100_000
seeds: [0, 1, 2, 3, 4]
eval_every: 4000
eval_episodes: 5
snapshots: 0

tasks:
  # -160 needs the flag in nearly every episode; an agent that never gets there scores -200.
  - {env: MountainCar-v0, group: discrete, solved: -160, stop_return: -160}
  - {env: MountainCarContinuous-v0, group: continuous, solved: 90, stop_return: 90}
  # A ball must cross the maze from one corner to the other, and earns 1 there.
  - env: gymnasium_robotics:PointMaze_Medium-v3
    name: Medium PointMaze
    group: continuous
    solved: 0.8
    stop_return: 0.8
    wrappers: [{FilterObservation: {filter_keys: [observation]}}]
    env_kwargs:
      continuing_task: false
      maze_map:
        - [1, 1, 1, 1, 1, 1, 1, 1]
        - [1, r, 0, 1, 1, 0, 0, 1]
        - [1, 0, 0, 1, 0, 0, 0, 1]
        - [1, 1, 0, 0, 0, 1, 1, 1]
        - [1, 0, 0, 1, 0, 0, 0, 1]
        - [1, 0, 1, 0, 0, 1, 0, 1]
        - [1, 0, 0, 0, 1, 0, g, 1]
        - [1, 1, 1, 1, 1, 1, 1, 1]

agents:
  - {agent: em-dqn, novelty: 1, label: em-dqn with novelty, tasks: [discrete]}
  - {agent: dqn, novelty: 1, label: dqn with novelty, tasks: [discrete]}
  - {agent: dqn, tasks: [discrete], seeds: [0, 1, 2], eval_every: 10_000}
  - {agent: em-td3, novelty: 1, label: em-td3 with novelty, tasks: [continuous]}
  - {agent: td3, novelty: 1, label: td3 with novelty, tasks: [continuous]}
  - {agent: td3, tasks: [continuous], seeds: [0, 1, 2], eval_every: 10_000}
