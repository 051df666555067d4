# Learning from pixels.
format_version: 1  # the agents have the defaults of that version
steps: 60_000
seeds: [0, 1, 2]
eval_every: 5000
eval_episodes: 20
batch_size: 64
updates_per_step: 0.25
tasks: [MinAtar/Breakout-v1]
agents: [dqn, em-dqn]
