# Does the gain under delay last? This is a run of default.yaml, three times as long.
steps: 300_000
seeds: [1]
eval_every: 10_000
eval_episodes: 10
tasks: [{env: Walker2d-v5, reward_delay: 20}]
agents: [em-td3]
