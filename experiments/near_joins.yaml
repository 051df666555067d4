# Does it pay to join trajectories that come close? A ball starts anywhere in a maze with one goal,
# and earns 1 for reaching it. The return is the share of episodes that do.
format_version: 1  # the agents have the defaults of that version
steps: 20_000
seeds: [0, 1, 2]
eval_every: 2000
eval_episodes: 20
hidden: 128,128
baseline: em-td3
tasks:
  - env: gymnasium_robotics:PointMaze_UMaze-v3
    name: PointMaze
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
  - em-td3
  - {agent: "experiments.near_joins:JoinedTD3", radius: 0, label: full sweeps}
  - {agent: "experiments.near_joins:JoinedTD3", radius: 0.3, label: best of joins}
  - {agent: "experiments.near_joins:JoinedTD3", radius: 0.3, pooling: mean, label: mean of joins}
