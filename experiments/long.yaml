# Does the default go on improving, where it is paid only at an episode's end?
steps: 400_000
seeds: [0, 1, 2]
eval_every: 10_000
eval_episodes: 5
tasks:
  - {env: HalfCheetah-v5, reward_delay: episode}
  - {env: Hopper-v5, reward_delay: episode}
  - {env: Walker2d-v5, reward_delay: episode}
agents: [em-td3]
