"""The manual's tables about logs, as frames, from the files in results/logs."""

import numpy as np
import pandas as pd

from experiments.logs.results import FOLDER


def acic():
    results = pd.read_csv(FOLDER / "acic.csv")
    shares = results.pivot_table("share", "method", "set")
    table = shares.assign(mean=shares.mean(axis=1)).map("{:.3f}".format)
    table["seconds"] = results.groupby("method").seconds.median().map("{:.1f}".format)
    return table


def trials():
    results = pd.read_csv(FOLDER / "trials.csv")
    digits = np.where(results.error > 1, 0, 3)
    figures = zip(results.gain, results.error, digits, strict=True)
    results["cell"] = [f"{gain:.{own}f} ± {error:.{own}f}" for gain, error, own in figures]
    return results.pivot_table("cell", "trial", "method", aggfunc="first", sort=False)


def environments():
    results = pd.read_csv(FOLDER / "environments.csv")
    returns = results.pivot_table("return", "task", "method").dropna()  # those that both have run
    returns.insert(0, "the log", results.groupby("task").logged.mean())
    names = {"CQL": "d3rlpy's discrete CQL", "default": "ecmem"}
    return returns.rename(columns=names).map("{:.3g}".format)


def simulated(path=FOLDER / "simulated.csv"):
    results = pd.read_csv(path, keep_default_na=False)
    rows = {kind: _of_one_kind(own) for kind, own in results.groupby("kind", sort=False)}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("log")


def _of_one_kind(results):
    logged = results.logged.iloc[0]
    best = results.best.iloc[0]
    row = {"its return": f"{logged:.3g}", "best": f"{best:.3g}"}
    for name in ("policy", "predict"):
        value = results[name].mean()
        share = f" ({(value - logged) / (best - logged):.0%})" if best > logged else ""
        row[f"`{name}`"] = f"{value:.3g}{share}"
    for source in ("later", "own"):
        guesses = results[results["from"] == source]
        holds = (guesses.predict - logged).between(guesses.gain_low, guesses.gain_high)
        shown = guesses.gain_low > 0
        row[f"{source}: holds, shows, of"] = f"{holds.sum()}, {shown.sum()}, {len(guesses)}"
    return row | {"seconds": f"{results.seconds.median():.1f}"}
