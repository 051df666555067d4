# The offline agents, with their defaults. make_data.sh records the data.
steps: 10_000
seeds: [0, 1, 2]
eval_every: 2500
tasks:
  - {env: Pendulum-v1, name: "Pendulum, expert", data: [experiments/data/pendulum-expert.pkl]}
  - env: Pendulum-v1
    name: Pendulum, mixed
    group: mixed
    data: [experiments/data/pendulum-expert.pkl, experiments/data/pendulum-random.pkl]
  - env: HalfCheetah-v5
    name: HalfCheetah, medium
    group: cheetah
    eval_episodes: 5
    eval_every: 5000
    data: [experiments/data/cheetah-medium.pkl]
agents: [bc, vae-bc, bcq, bear, brac, vem]
