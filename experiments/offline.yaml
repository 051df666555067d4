# The offline agents, with their defaults. make_data.sh records the data.
steps: 10_000
seeds: [0, 1, 2]
eval_every: 2500
tasks:
  - {env: Pendulum-v1, name: "Pendulum, expert", group: pendulum,
     data: [experiments/data/pendulum-expert.pkl]}
  - {env: Pendulum-v1, name: "Pendulum, other expert", group: pendulum, eval_episodes: 30,
     data: [experiments/data/pendulum-other.pkl]}
  - env: Pendulum-v1
    name: Pendulum, mixed
    group: pendulum
    data: [experiments/data/pendulum-expert.pkl, experiments/data/pendulum-random.pkl]
  - env: HalfCheetah-v5
    name: HalfCheetah, medium
    group: cheetah
    eval_episodes: 5
    eval_every: 5000
    data: [experiments/data/cheetah-medium.pkl]
agents:
  - {agent: bc, tasks: [pendulum]}
  - {agent: vae-bc, tasks: [pendulum]}
  - {agent: bcq, tasks: [pendulum]}
  - {agent: bear, tasks: [pendulum]}
  - {agent: brac, tasks: [pendulum]}
  - {agent: vem, tasks: [pendulum]}
  - {agent: bc, tasks: [cheetah], seeds: [0]}
  - {agent: vae-bc, tasks: [cheetah], seeds: [0]}
  - {agent: bcq, tasks: [cheetah], seeds: [0]}
  - {agent: bear, tasks: [cheetah], seeds: [0]}
  - {agent: brac, tasks: [cheetah], seeds: [0]}
  - {agent: vem, tasks: [cheetah], seeds: [0]}
