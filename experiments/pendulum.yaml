# Default settings learn Pendulum quickly.
steps: 15_000
seeds: [0, 1, 2]
eval_every: 1000
tasks: [Pendulum-v1]
agents: [td3, em-td3]
