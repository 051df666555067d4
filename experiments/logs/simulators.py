"""Simulated logs whose true values are known, each with a trait that real ones have.

A simulator has `columns`, `log(episodes, seed)`, `best(rows)` and `value(policy)`. A policy is a
function from a frame of rows to their actions. It is called once for each step, in their order,
with a row for each episode. None stands for the log's own policy. No log gives its probabilities.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from examples import funnel, inventory

_TRUTH_SEED = 2**31


class Simulator:
    """A subclass says how the log acts, what an action changes, and what an episode earns."""

    steps = 1
    width = 10  # of the inputs x0, x1, ..., most of which are idle
    episodes = 2000  # of a log
    scored = 10_000  # episodes that a true value is the mean of
    tells_the_step = True  # whether that is one of the inputs
    binary = False  # whether the outcome is yes or no

    @property
    def columns(self):
        inputs = [f"x{index}" for index in range(self.width)]
        if self.steps == 1:
            return {"obs": inputs, "action": "choice", "reward": "result"}
        if self.tells_the_step:
            inputs.append("step")
        roles = {"obs": inputs, "action": "choice", "outcome": "result"}
        return roles | {"episode": "case", "time": "step"}

    def log(self, episodes, seed):
        return self._play(episodes, seed, None)[0]

    def value(self, policy):
        return float(self._play(self.scored, _TRUTH_SEED, policy)[1].mean())

    def first(self, count, rng):
        return rng.normal(size=(count, self.width))

    def act(self, rows, rng):
        """The log's actions [N]."""
        return (rng.random(len(rows)) < self.chance(rows)).astype(int)

    def chance(self, rows):
        return 0.5

    def move(self, rows, actions, rng):
        """The inputs after those actions."""
        return rows

    def _play(self, count, seed, policy):
        """The table, and each episode's expected outcome. All policies meet the same luck."""
        world, logger = np.random.default_rng(seed).spawn(2)
        names = [f"x{index}" for index in range(self.width)]
        rows = pd.DataFrame(self.first(count, world), columns=names)
        tables = []
        for step in range(self.steps):
            rows = rows.assign(case=np.arange(count), step=step)
            actions = self.act(rows, logger) if policy is None else np.ravel(policy(rows))
            tables.append(rows.assign(choice=actions))
            rows = self.move(rows, actions, world)
        expected = np.asarray(self.earned(rows, tables))
        if self.binary:
            results = (world.random(count) < expected).astype(float)
        else:
            results = expected + world.normal(size=count)
        table = pd.concat([each.assign(result=results) for each in tables], ignore_index=True)
        return table, expected


@dataclass
class Confounded(Simulator):
    """The ill are treated more and do worse. The effect depends on another input."""

    effect: float = 1.0
    width = 25

    def chance(self, rows):
        return expit(1.2 * rows.x0 - 0.6 * rows.x3)

    def best(self, rows):
        return (rows.x1 > -0.3).astype(int)

    def earned(self, rows, tables):
        untreated = 0.6 * rows.x3 - rows.x0 + 0.4 * np.abs(rows.x4)
        return untreated + self.effect * tables[0].choice * 0.75 * (rows.x1 + 0.3)


class Triage(Simulator):
    """The treatment does nothing. One threshold decides who gets it and who does badly."""

    def chance(self, rows):
        return np.where(rows.x2 < -0.3, 0.8, 0.2)

    def best(self, rows):
        return np.zeros(len(rows), int)

    def earned(self, rows, tables):
        return np.where(rows.x2 < -0.3, -1.8, 0.0) + 0.4 * rows.x5


class RareSales(Simulator):
    """Two in a hundred buy, and likely buyers are called more."""

    width = 20
    episodes = 10_000
    binary = True

    def chance(self, rows):
        return expit(0.9 * rows.x0)

    def best(self, rows):
        return (rows.x1 > -0.3).astype(int)

    def earned(self, rows, tables):
        return expit(-4.4 + 0.6 * rows.x0 + tables[0].choice * 0.7 * (rows.x1 + 0.3))


class SmallArm(Simulator):
    """A test whose better arm got 8% of the visitors."""

    width = 4
    episodes = 15_000
    binary = True

    def chance(self, rows):
        return 0.08

    def best(self, rows):
        return np.ones(len(rows), int)

    def earned(self, rows, tables):
        return expit(-2.1 + 0.3 * rows.x0 + 0.45 * tables[0].choice)


class Experts(Simulator):
    """A small log from staff who nearly always choose one of the better of four actions."""

    width = 6
    episodes = 400
    slopes = 0.3 * np.random.default_rng(0).normal(size=(width, 4))

    def act(self, rows, rng):
        chances = 0.9 * softmax(6 * self._effects(rows), axis=1) + 0.025
        return rng.multinomial(1, chances).argmax(axis=1)

    def best(self, rows):
        return self._effects(rows).argmax(axis=1)

    def earned(self, rows, tables):
        return self._effects(rows)[np.arange(len(rows)), tables[0].choice]

    def _effects(self, rows):
        return rows.iloc[:, : self.width].to_numpy() @ self.slopes


class Offers(Simulator):
    """Eight offers, some seldom made. Each of four suits one kind of customer."""

    episodes = 4000

    def act(self, rows, rng):
        liking = np.linspace(1, -1, 8) + np.outer(rows.x2, np.resize([0.4, -0.4], 8))
        return np.argmax(liking + rng.gumbel(size=liking.shape), axis=1)

    def best(self, rows):
        return np.where(rows.x0 > 0, 4, 0) + np.where(rows.x1 > 0, 2, 0)

    def earned(self, rows, tables):
        return rows.x2 + np.where(tables[0].choice == self.best(rows), 1.5, 0.0)


class Dosing(Simulator):
    """A continuous dose, which doctors set by severity. The right one goes by another input."""

    def act(self, rows, rng):
        return np.clip(50 + 9 * rows.x0 + 14 * rng.normal(size=len(rows)), 0, 100).to_numpy()

    def best(self, rows):
        return np.clip(54 + 13 * rows.x1, 0, 100)

    def earned(self, rows, tables):
        return 0.4 * rows.x2 - rows.x0 - ((tables[0].choice - self.best(rows)) / 30) ** 2


@dataclass
class Clinic(Simulator):
    """Four visits. The drug eases severity where a marker is high, and worsens it elsewhere."""

    effect: float = 1.0
    steps = 4
    binary = True

    def chance(self, rows):
        return expit(rows.x0)

    def best(self, rows):
        return (rows.x1 > 0.1).astype(int)

    def move(self, rows, actions, rng):
        change = np.where(rows.x1 > 0.1, -0.45, 0.45) * self.effect * actions
        return rows.assign(x0=0.85 * rows.x0 + change + 0.45 * rng.normal(size=len(rows)))

    def earned(self, rows, tables):
        return expit(0.4 * rows.x2 - 1.3 * rows.x0)


class Spacing(Simulator):
    """Four weeks. A message helps, unless one went out the week before. No row shows that."""

    steps = 4
    width = 5
    binary = True

    def chance(self, rows):
        return expit(0.7 * rows.x0 - 0.3)

    def best(self, rows):
        return (rows.step % 2).to_numpy()

    def earned(self, rows, tables):
        sent = np.stack([each.choice for each in tables])
        repeats = np.sum(sent[1:] * sent[:-1], axis=0)
        return expit(0.6 * rows.x0 - 1.6 + 0.8 * sent.sum(axis=0) - 1.4 * repeats)


class Saturation(Simulator):
    """Four weeks. Three messages sell most, and a fourth puts customers off."""

    steps = 4
    width = 3
    binary = True

    def best(self, rows):
        return (rows.step > 0).astype(int)

    def earned(self, rows, tables):
        sent = sum(each.choice for each in tables).to_numpy(int)
        return expit(np.array([-2.8, -1.8, -1.0, -0.2, -1.7])[sent] + 0.4 * rows.x0)


class HiddenSaturation(Saturation):
    """No input tells the week, so a policy without history can only send always or never."""

    tells_the_step = False


class SmallSpacing(Spacing):
    """Too few episodes to show that the week before matters."""

    episodes = 100


class Course(Simulator):
    """Five visits, and two drugs given at random. Each right one adds to the chance of a cure."""

    steps = 5
    width = 25
    binary = True

    def best(self, rows):
        return (rows.x7 > 0.2).astype(int)

    def earned(self, rows, tables):
        return 0.12 + 0.15 * sum((each.choice == self.best(rows)).astype(int) for each in tables)


class Funnel(Simulator):
    """examples/funnel.py, with customers who are approached at random."""

    steps = funnel.DAYS
    width = 4
    episodes = 3000
    scored = 2000
    binary = True

    @property
    def columns(self):
        return super().columns | {"cost": "price"}

    def log(self, episodes, seed):
        table = super().log(episodes, seed)
        return table.assign(price=self._prices(table))

    def value(self, policy):
        table, expected = self._play(self.scored, _TRUTH_SEED, policy)
        return float(expected.mean() - self._prices(table).sum() / self.scored)

    def first(self, count, rng):
        return rng.choice([-1.0, 1.0], (count, self.width))

    def act(self, rows, rng):
        return rng.integers(3, size=len(rows))

    def move(self, rows, actions, rng):
        return pd.DataFrame(self.first(len(rows), rng), columns=rows.columns[: self.width])

    def best(self, rows):
        return self._effects(rows).argmax(axis=0)

    def earned(self, rows, tables):
        total = sum(np.choose(each.choice.to_numpy(int), self._effects(each)) for each in tables)
        return expit(funnel.EFFECT * total - funnel.RELUCTANCE)

    def _effects(self, rows):
        return np.stack([np.zeros(len(rows)), rows.x0, -rows.x1])

    def _prices(self, table):
        return np.where(table.choice == funnel.NOTHING, 0.0, funnel.COST)


class Inventory:
    """examples/inventory.py, with whole orders up to a level that is too high, and with noise."""

    steps = inventory.DAYS
    episodes = 300
    names = ("stock", "due_1", "due_2", "days_left")
    columns = {"obs": list(names), "action": ["order"], "reward": "paid"}
    columns |= {"episode": "case", "time": "step", "terminated": "over"}

    def log(self, episodes, seed):
        return self._play(episodes, seed, None)

    def value(self, policy):
        return float(self._play(300, _TRUTH_SEED, policy).paid.sum() / 300)

    def best(self, rows):
        return np.ravel([inventory.base_stock(obs) for obs in rows[list(self.names)].to_numpy()])

    def _play(self, count, seed, policy):
        rng = np.random.default_rng(seed)
        shops = [inventory.Inventory() for _ in range(count)]
        obs = np.array([shop.reset(seed=int(rng.integers(2**31)))[0] for shop in shops])
        tables = []
        for step in range(self.steps):
            rows = pd.DataFrame(obs, columns=self.names).assign(case=np.arange(count), step=step)
            orders = np.clip(
                np.round(32 - obs[:, :-1].sum(axis=1) + rng.normal(0, 3, count)), 0, 12
            )
            if policy is not None:
                orders = np.ravel(policy(rows))
            results = [shop.step([order]) for shop, order in zip(shops, orders, strict=True)]
            obs, paid, over, *_ = map(np.array, zip(*results, strict=True))
            tables.append(rows.assign(order=orders, paid=paid, over=over))
        return pd.concat(tables, ignore_index=True)


SIMS = {
    "confounded": Confounded(),
    "confounded, no effect": Confounded(effect=0),
    "triage, no effect": Triage(),
    "rare sales": RareSales(),
    "small arm": SmallArm(),
    "experts": Experts(),
    "eight offers": Offers(),
    "dose": Dosing(),
    "clinic": Clinic(),
    "clinic, no effect": Clinic(effect=0),
    "spacing": Spacing(),
    "saturation": Saturation(),
    "spacing, 100 episodes": SmallSpacing(),
    "saturation, no week": HiddenSaturation(),
    "course": Course(),
    "funnel": Funnel(),
    "inventory": Inventory(),
}
