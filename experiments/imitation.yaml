# Imitation over sac: from ten episodes of one expert, and thirty of another. make_data.sh records them.
seeds: [0, 1, 2]
eval_every: 2500
tasks:
  - {env: Pendulum-v1, data: [experiments/data/pendulum-10.pkl], solved: -356, steps: 50_000, hidden: "128,128"}
  - {env: Pendulum-v1, name: "Pendulum, other expert", data: [experiments/data/pendulum-other.pkl],
     solved: -356, steps: 20_000, eval_episodes: 30}
agents: [gail, airl, sqil]
