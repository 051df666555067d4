"""The default on simulated logs: its share of the possible gain, and how often its intervals hold.

    python -m experiments.logs.simulated [--policies 10] [--later 10] [--sims FILE] [--out FILE]

For each kind of log it learns so many policies. Each is estimated from its own log, and from so
many later ones. `--sims` names a Python file whose `SIMS` are like those of simulators.py. Policies
that are already in the results are kept. No default was chosen on these seeds.
"""

import argparse
import runpy
import time
import warnings

import ecmem
from experiments.logs import simulators, tables
from experiments.logs.results import FOLDER, Results

FIRST_SEED = 20_000
EPISODES = 2000  # where a simulator does not say


def with_history(run, steps):
    """The policy of `run.predict`, for a simulator that calls it once for each step."""
    calls = 0
    state = None

    def policy(rows):
        nonlocal calls, state
        actions, state = run.predict(rows, state if calls % steps else None)
        calls += 1
        return actions

    return policy


def rows_of_one_policy(kind, sim, known, seed, later_logs, own_log):
    """`known` has the true returns of the log's policy and of the best one."""
    episodes = getattr(sim, "episodes", EPISODES)
    log = sim.log(episodes, seed)
    began = time.process_time()
    run = ecmem.train(data=log, columns=sim.columns, progress=False, eval_episodes=int(own_log))
    row = {"kind": kind, "seed": seed, "seconds": time.process_time() - began} | known
    row["policy"] = sim.value(run.policy)
    row["predict"] = row["policy"]
    if run.agent.policy.learnt.uses_history:
        row["predict"] = sim.value(with_history(run, sim.steps))

    guesses = [("own", run.estimate())] if own_log else []
    for later in range(1, later_logs + 1):
        guesses.append(("later", run.estimate(sim.log(episodes, seed + later))))
    return [
        row | {"from": source, "gain": x.gain, "gain_low": x.gain_low, "gain_high": x.gain_high}
        for source, x in guesses
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policies", type=int, default=10)
    parser.add_argument("--later", type=int, default=10)
    parser.add_argument("--later-only", action="store_true", help="skip the own logs' estimates")
    parser.add_argument(
        "--kinds", nargs="*", help="default: all, with the funnel and the inventory"
    )
    parser.add_argument("--sims")
    parser.add_argument("--out", default=FOLDER / "simulated.csv")
    options = parser.parse_args()
    sims = runpy.run_path(options.sims)["SIMS"] if options.sims else simulators.SIMS
    warnings.simplefilter("ignore", ecmem.DataWarning)

    results = Results(options.out, key=("kind", "seed"))
    seeds = range(FIRST_SEED, FIRST_SEED + 1000 * options.policies, 1000)
    for kind in options.kinds or sims:
        sim = sims[kind]
        known = {"logged": sim.value(None), "best": sim.value(sim.best)}
        for seed in seeds:
            if not results.has(kind, seed):
                own_log = not options.later_only
                results.add(rows_of_one_policy(kind, sim, known, seed, options.later, own_log))
    print(tables.simulated(options.out).to_string())


if __name__ == "__main__":
    main()
