#!/usr/bin/env bash
# Train the experts, and record the data that the offline and imitation experiments learn from.
set -euo pipefail
cd "$(dirname "$0")/.."
data=experiments/data

# expert NAME SETTINGS..., with the defaults of format version 1
expert() {
  local run=$data/experts/$1
  if [ -e "$run/config.json" ]; then
    python -m ecmem resume "$run" --quiet
  else
    python -m ecmem train "${@:2}" --seed 1000 --threads 1 --set format_version=1 --out "$run" --quiet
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
}

cheetah() {
  expert cheetah HalfCheetah-v5 --agent td3 --steps 25000 --set eval_every=0
  record cheetah-medium cheetah --episodes 50 --explore
}

mazes() {
  expert grid --config experiments/mazes/grid.yaml --steps 10000 --set merge=exact --set eval_every=1000
  expert point --config experiments/mazes/point.yaml --steps 20000 --set eval_every=2000
  record grid grid --episodes 5 --best
  record point point --episodes 20 --best
}

[ $# -gt 0 ] || set -- pendulum cheetah mazes
for part in "$@"; do "$part"; done
