#!/usr/bin/env bash
# Builds the wheel; then, in a clean environment outside the checkout with only the declared
# dependencies, trains, resumes and draws. Arguments replace the wheel, as in: git+file://$PWD
# For the lowest versions, put these before that: --resolution lowest-direct -r $PWD/pyproject.toml
# PYTHON names another interpreter.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
uv=$root/.venv/bin/uv
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH PYTHONDONTWRITEBYTECODE

if [ $# -eq 0 ]; then
  mkdir source
  cp -r "$root"/{ecmem,pyproject.toml,setup.py,README.md,LICENSE} source
  "$uv" build --quiet --wheel --python "$root/.venv/bin/python" --out-dir . source
  set -- --constraint "$root/requirements.lock" ./*.whl
fi
"$uv" venv --quiet --python "${PYTHON:-$root/.venv/bin/python}" clean
"$uv" pip install --quiet --python clean "$@"
"$uv" pip list --quiet --python clean | grep -E "^(tensorflow|numpy|numba|gymnasium) "

ecmem=clean/bin/ecmem
$ecmem train Pendulum-v1 --steps 250 --out run --quiet --set warmup_steps=100 --set hidden=16 --set eval_episodes=1
$ecmem resume run --steps 400 --quiet | grep "step 400"
$ecmem plot run --out curve.png
$ecmem report run --out report.html --rows 100
$ecmem convert run steps.hdf5
$ecmem embed steps.hdf5 --out map.png --rows 100
$ecmem train CartPole-v1 --agent mfec --steps 100 --quiet

names_its_extra() {
  if $ecmem "${@:2}" 2> error.txt || ! grep "pip install \".\[$1\]\"" error.txt; then
    echo "ecmem ${*:2} did not name the extra $1:" && cat error.txt && exit 1
  fi
}
names_its_extra mujoco train Hopper-v5
names_its_extra mujoco train ecmem/HopperHalfGravity-v5
names_its_extra box2d train LunarLander-v3
names_its_extra atari train ALE/Pong-v5
names_its_extra minatar train MinAtar/Breakout-v1
names_its_extra minigrid train MiniGrid-Empty-5x5-v0
names_its_extra video evaluate run --video film.mp4
