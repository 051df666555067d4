# What does novelty cost where it is not needed? These stand beside the runs of default.yaml.
steps: 30_000
seeds: [0, 1, 2]
eval_every: 10_000
eval_episodes: 10
tasks: [{env: HalfCheetah-v5}]
agents: [{agent: em-td3, novelty: 1, label: em-td3 with novelty}]
