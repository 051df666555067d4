# Which n serves the plain agents of late.yaml best? On its other tasks no agent stands out.
seeds: [100]

tasks:
  - {env: examples.funnel:Funnel, name: Purchase funnel, group: discrete,
     steps: 25_000, eval_every: 25_000, eval_episodes: 300}
  - {env: examples.inventory:Inventory, name: Inventory, group: continuous,
     steps: 9000, eval_every: 9000, eval_episodes: 30}
  - {env: experiments.late_tasks:umbrella, name: Umbrella chain, group: discrete,
     steps: 8000, eval_every: 8000, eval_episodes: 400}

agents:
  - {agent: dqn, n_step: 3, label: 3-step, tasks: [discrete]}
  - {agent: dqn, n_step: 10, label: 10-step, tasks: [discrete]}
  - {agent: dqn, n_step: 20, label: 20-step, tasks: [discrete]}
  - {agent: td3, n_step: 3, label: 3-step, tasks: [continuous]}
  - {agent: td3, n_step: 10, label: 10-step, tasks: [continuous]}
  - {agent: td3, n_step: 20, label: 20-step, tasks: [continuous]}
