# Where does the gain with late rewards come from? Each agent lacks one thing that em-td3 has in
# default.yaml, whose first three seeds at 40,000 steps stand beside these.
steps: 40_000
seeds: [0, 1, 2]
eval_every: 10_000
eval_episodes: 10

tasks:
  - {env: HalfCheetah-v5, reward_delay: 20, group: delayed, score_range: [0, 9567]}
  - {env: Hopper-v5, reward_delay: 20, group: delayed, score_range: [0, 3391]}
  - {env: Walker2d-v5, reward_delay: 20, group: delayed, score_range: [0, 4413]}
  - {env: HalfCheetah-v5, reward_delay: episode, group: at the end, score_range: [0, 9567]}
  - {env: Hopper-v5, reward_delay: episode, group: at the end, score_range: [0, 3391]}
  - {env: Walker2d-v5, reward_delay: episode, group: at the end, score_range: [0, 4413]}

agents:
  - {agent: td3, redistribute: true, label: credit alone, tasks: [delayed]}
  - {agent: em-td3, redistribute: false, label: sweeps alone, tasks: [delayed]}
  - agent: em-td3
    redistribute: false
    relabel: experiments.even_spread:EvenSpread
    label: sweeps of an even spread
