# Tasks whose rewards are late by nature. Every agent has its defaults; the n-step forms and the
# even spread are the rivals that a user could set up. late_n.yaml chose n.
# It needs: pip install bsuite graph-jsp-env icu-sepsis
seeds: [0, 1, 2, 3, 4]
baseline: plain

# In the aggregates, 0 is a policy that knows nothing, and 1 the best that is known.
tasks:
  - {env: examples.funnel:Funnel, name: Purchase funnel, group: discrete, score_range: [0.18, 0.75],
     steps: 25_000, eval_every: 12_500, eval_episodes: 300}
  - {env: examples.inventory:Inventory, name: Inventory, group: continuous, score_range: [9.7, 122],
     steps: 9000, eval_every: 3000, eval_episodes: 30}
  - {env: experiments.late_tasks:umbrella, name: Umbrella chain, group: discrete, score_range: [0, 1],
     steps: 8000, eval_every: 4000, eval_episodes: 400}
  - {env: experiments.late_tasks:discounting, name: Discounting chain, group: discrete,
     score_range: [1, 1.1], steps: 8000, eval_every: 2000, eval_episodes: 1}
  - {env: experiments.late_tasks:job_shop, name: Job shop, group: discrete, score_range: [-1.25, -1],
     steps: 5000, eval_every: 2500, eval_episodes: 1}
  - {env: icu_sepsis:Sepsis/ICU-Sepsis-v2, name: ICU-Sepsis, group: discrete, score_range: [0.78, 0.88],
     steps: 6000, eval_every: 6000, eval_episodes: 1000}

agents:
  - {agent: auto, label: default}
  - {agent: dqn, label: plain, tasks: [discrete]}
  - {agent: td3, label: plain, tasks: [continuous]}
  - {agent: dqn, n_step: 20, label: n-step, tasks: [discrete]}
  - {agent: td3, n_step: 10, label: n-step, tasks: [continuous]}
  - {agent: auto, redistribute: false, relabel: experiments.even_spread:OverEpisodes, label: even spread,
     tasks: [discrete]}
  - {agent: auto, redistribute: false, relabel: experiments.even_spread:EvenSpread, label: even spread,
     tasks: [continuous]}
