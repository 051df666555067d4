# The agents for discrete actions, with their defaults.
format_version: 1  # the agents have the defaults of that version
steps: 50_000
seeds: [0, 1, 2]
eval_every: 2500
tasks: [{env: CartPole-v1, solved: 475}]
agents: [dqn, em-dqn, mfec]
