# Default settings learn Pendulum quickly.
format_version: 1  # the agents have the defaults of that version
steps: 15_000
seeds: [0, 1, 2]
eval_every: 1000
tasks: [Pendulum-v1]
agents: [td3, em-td3]
