"""The manual's tables about history, as frames, from the files in results/history."""

from pathlib import Path

import pandas as pd

FOLDER = Path(__file__).resolve().parents[1] / "results/history"


def training():
    """The tasks that are also run without credit, and without history."""
    rows = pd.read_csv(FOLDER / "training.csv")
    returns = rows.pivot_table("return", "task", "variant", aggfunc="median", sort=False)
    rivals = returns[["redistribute=false", "history=false"]].dropna()
    return _of_the_default(rows).join(
        rivals.map(_figure).add_prefix("`").add_suffix("`"), how="inner"
    )


def popgym():
    """The default beside RecurrentPPO, with each one's CPU seconds."""
    rows = pd.read_csv(FOLDER / "training.csv")
    peer = pd.read_csv(FOLDER / "recurrent_ppo.csv")
    table = _of_the_default(rows).loc[peer["task"].unique(), ["random", "default", "worst seed"]]
    table["seconds"] = rows.groupby("task")["CPU seconds"].median().map("{:.0f}".format)
    medians = peer.groupby("task").median()
    table["RecurrentPPO"] = medians["return"].map(_figure)
    table["its steps"] = medians["steps"].map("{:,.0f}".format)
    table["its seconds"] = medians["CPU seconds"].map("{:.0f}".format)
    return table


def further():
    return _of_the_default(pd.read_csv(FOLDER / "further.csv"))


def costs():
    """The median share of a run's CPU time that each kind of fit takes, and what is remembered."""
    rows = pd.read_csv(FOLDER / "training.csv").query("variant == 'default'")
    by_task = rows.groupby("task", sort=False)
    table = by_task[["credit's share", "history's share"]].median().map("{:.1%}".format)
    table["most often remembers"] = by_task["remembers"].agg(lambda each: each.mode()[0])
    return table


def _of_the_default(rows):
    by_task = rows.query("variant == 'default'").groupby("task", sort=False)
    medians = by_task[["random", "best", "return", "run.policy"]].median()
    way = (medians["return"] - medians["random"]) / (medians["best"] - medians["random"])
    table = medians[["random", "best"]].map(_figure)
    table["default"] = medians["return"].map(_figure)
    table["of the way"] = way.map("{:z.0%}".format)
    table["worst seed"] = by_task["return"].min().map(_figure)
    table["`run.policy`"] = medians["run.policy"].map(_figure)
    return table


def _figure(value):
    return f"{value:z.3g}"
