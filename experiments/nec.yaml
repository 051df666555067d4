# Do learnt keys beat random ones? nec's defaults were tried on seed 100.
steps: 20_000
seeds: [0, 1, 2, 3, 4]
eval_every: 5000
baseline: mfec
tasks:
  - {env: CartPole-v1, eval_episodes: 5}
  - {env: MinAtar/Breakout-v1, eval_episodes: 20}
agents: [mfec, nec]
