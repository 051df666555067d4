#!/usr/bin/env bash
# Run or resume the named experiments, and redraw the figures: experiments/run.sh late default
set -euo pipefail
cd "$(dirname "$0")/.."

for name in "${@:?name an experiment, such as late}"; do
  python -m ecmem experiment "experiments/$name.yaml" --out "experiments/results/$name"
done
python plots/redraw.py
