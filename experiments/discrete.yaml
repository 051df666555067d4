# DQN, with episodic targets, and with trajectories joined. All have their defaults.
seeds: [0, 1, 2]
baseline: dqn
eval_episodes: 20
tasks:
  - {env: CartPole-v1, group: cartpole, steps: 50_000, eval_every: 2500, eval_episodes: 10}
  - {env: FrozenLake-v1, name: FrozenLake without slip, group: tabular, score_range: [0, 1],
     env_kwargs: {is_slippery: false}, steps: 10_000, eval_every: 500}
  - {env: FrozenLake-v1, name: FrozenLake with slip, group: tabular, score_range: [0, 1],
     steps: 20_000, eval_every: 1000}
  - {env: Taxi-v4, group: tabular, score_range: [-200, 8], steps: 50_000, eval_every: 2500}
agents:
  - dqn
  - em-dqn
  - {agent: em-dqn, merge: exact, label: em-dqn merged, tasks: [tabular]}
