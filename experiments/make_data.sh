#!/usr/bin/env bash
# Train the experts, and record the data that the offline and imitation experiments learn from.
set -euo pipefail
cd "$(dirname "$0")/.."
data=experiments/data

# The experts have the paper's actor, and are 256 wide.
settings=(hidden=256,256 prioritized=true policy_average=0 redistribute=false exploration_noise=0.1
  saturation_cost=0.001 target_policy=true policy_smoothing=0 policy_critic=first
  policy_apart=false gamma=0.99 pessimism=0)

# expert NAME FLAGS...
expert() {
  local run=$data/experts/$1
  if [ -e "$run/config.json" ]; then
    python -m ecmem resume "$run" --quiet
  else
    python -m ecmem train --seed 1000 "${@:2}" --threads 1 "${settings[@]/#/--set=}" --out "$run" --quiet
  fi
}

# record NAME EXPERT FLAGS...
record() {
  [ -e "$data/$1.pkl" ] || python -m ecmem record "$data/experts/$2" --out "$data/$1.pkl" "${@:3}"
}

pendulum() {
  expert pendulum Pendulum-v1 --steps 15000
  expert pendulum-untrained Pendulum-v1 --steps 0
  record pendulum-expert pendulum --episodes 50
  record pendulum-10 pendulum --episodes 10
  record pendulum-random pendulum-untrained --episodes 50 --explore --seed 3000000
  expert pendulum-other Pendulum-v1 --steps 10000 --seed 2000
  record pendulum-other pendulum-other --episodes 30 --seed 2000000
}

cheetah() {
  expert cheetah HalfCheetah-v5 --agent td3 --steps 25000 --set eval_every=0
  record cheetah-medium cheetah --episodes 50 --explore
}

[ $# -gt 0 ] || set -- pendulum cheetah
for part in "$@"; do "$part"; done
