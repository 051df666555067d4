# A ball starts anywhere in a maze with one goal, and earns 1 for reaching it.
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
