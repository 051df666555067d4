# Imitation from ten episodes, over sac. make_data.sh records them.
steps: 50_000
hidden: 128,128
seeds: [0, 1, 2]
eval_every: 2500
tasks: [{env: Pendulum-v1, data: [experiments/data/pendulum-10.pkl], solved: -356}]
agents: [gail, airl, sqil]
