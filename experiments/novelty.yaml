# Does novelty find a reward that the default agents miss? It was tuned on seeds 100 and 101.
# A run stops at the first evaluation that solves its task.
steps: 20_000
seeds: [0, 1, 2]
eval_every: 4000
eval_episodes: 5
snapshots: 0

tasks:
  # -160 needs the flag in nearly every episode; an agent that never gets there scores -200.
  - {env: MountainCar-v0, group: discrete, solved: -160, stop_return: -160}
  - {env: MountainCarContinuous-v0, group: continuous, solved: 90, stop_return: 90}

agents:
  - {agent: auto, novelty: 1, label: with novelty}
  - {agent: auto, label: without}
