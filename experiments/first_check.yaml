# Default settings learn: em-td3 on Pendulum. experiments/first_check.sh runs it and draws it.
steps: 15_000
seeds: [0, 1, 2]
eval_every: 1000
tasks: [Pendulum-v1]
agents: [td3, em-td3]
