"""The episodic memory: sweeps over linked transitions."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.batches import rows_of
from ecmem.errors import InputError, InputWarning, whole_number
from ecmem.files import PathLike, as_path
from ecmem.memory import trees
from ecmem.memory.fields import Field, as_numbers
from ecmem.memory.formats import native, sealed
from ecmem.memory.graph import Batch
from ecmem.memory.hindsight import Hindsight
from ecmem.memory.merging import find_meetings
from ecmem.memory.neighbours import SearchedGraph
from ecmem.memory.windows import blurred_masses, draw_windows
from ecmem.returns.rules import Estimates, Rule, RuleFunction, Steps

ValueFunction = Callable[[Any], Any]
Estimator = Callable[[Batch], Estimates]  # is given `next_obs` and `next_action`


class Windows(NamedTuple):
    slots: ndarray
    following: ndarray
    weight: ndarray  # of the rows that are the draw; the others complete its last window
    rows: Batch


class EpisodicMemory(SearchedGraph):
    """A ring of `capacity` transitions, linked into trajectories.

    Args:
        gamma: the discount of targets and Monte Carlo returns.
        alpha: a prioritized draw is in proportion to priority ** alpha.
        seed: of the draws.
        merge: "exact" joins trajectories wherever their observations are equal.
        frame_stack: says that an observation is that many frames, so that each is stored once.
        columns: extra columns by name, each a dtype, a `(dtype, shape)` pair or a space.
        directory: keeps the rows in mapped scratch files there, and not in RAM.

    A batch is a dict of arrays: `id`, `obs`, `action`, `reward`, `next_obs`, `terminated`,
    `truncated`, `next_id` (-1: none), `target` (NaN until swept), `mc_return` and extra columns.
    After `redistribute`, it holds `credit` too.
    """

    def sweep(
        self,
        value_fn: ValueFunction | ndarray,
        *,
        rule: str | RuleFunction = "max",
        horizon: int | None = None,
        blend: float = 0.7,
        floor: bool = False,
        rise: float = 0.9,
    ) -> None:
        """Compute the `target` of every step.

        `value_fn(next_obs)` is called on batches and returns [N], or [N, 2] for the twin rule. In
        its place you can give the values themselves, one for each of `ids()`.
        """
        chosen = Rule(rule, horizon, blend, floor, rise)
        if callable(value_fn):
            return self._sweep(_estimator(value_fn), chosen)
        values, oldest = _shaped(value_fn, len(self), chosen), self._store.oldest_slot
        self._sweep(Estimates(np.roll(values, oldest, 0) if oldest else values), chosen)

    def sample_targets(
        self,
        n: int,
        value_fn: ValueFunction,
        *,
        window: int = 50,
        rule: str | RuleFunction = "max",
        horizon: int | None = None,
        blend: float = 0.7,
        floor: bool = False,
        rise: float = 0.9,
        prioritized: bool = False,
        beta: float = 0.4,
    ) -> Batch:
        """Like `sample`, with fresh targets: windows of linked steps are drawn, swept and shuffled.

        `value_fn` is called once, on fewer than `n + window` rows, whatever the memory's size.
        A merged memory has no windows, and is swept in full.
        """
        if not callable(value_fn):
            raise InputError(f"value_fn must be a function of next_obs, not {value_fn!r:.60}")
        chosen, (n, beta) = Rule(rule, horizon, blend, floor, rise), self._check_draw(n, beta)
        if self.merge:
            self._sweep(_estimator(value_fn), chosen)
            return self.sample(n, prioritized=prioritized, beta=beta)
        return self._sample_windows(n, _estimator(value_fn), chosen, window, prioritized, beta)

    def redistribute(self) -> ndarray:
        """Work out which steps earned the rewards, and return each one's credit, as `ids()` runs.

        From then on, sweeps and n-step sums use `credit`, and batches hold it. `reward` and
        `mc_return` stay as they were paid. Credit equals reward unless held-out payments show that
        earlier steps earned them. Steps that are added later get credit by the last fit.
        """
        credit = self._credited()
        credit.fit()
        return np.roll(credit.values(), -self._store.oldest_slot)

    def update_credit(self) -> dict[str, float]:
        """`redistribute`, if a fifth of the steps are new. It is cheap to call at every step.

        Returns `credit_explained`, the share of held-out payments' variance that the last fit
        explained, and `credit_in_use`, which is 1 while credit differs from reward.
        """
        credit = self._credited()
        if credit.due:
            credit.fit()
        return {"credit_explained": credit.explained, "credit_in_use": float(credit.in_use)}

    def save(self, path: PathLike, format: str = "ecmem") -> None:
        """Write a file for `load_memory`. An earlier one stays whole until this one is.

        The formats "npz", "d4rl" and "minari" are for other tools, and hold the steps alone.
        """
        if format != "ecmem":
            from ecmem.memory.formats.exports import export, format_for

            if (name := format_for(as_path(path), format)) != "ecmem":
                return export(self, as_path(path), name)
        elif (ending := as_path(path).suffix.lower()) in (".npz", ".hdf5", ".h5"):
            text = f"{path} gets ecmem's own format; for other tools, pass format={ending[1:]!r}"
            warnings.warn(text.replace("'h5'", "'hdf5'"), InputWarning, stacklevel=2)
        sealed.write(as_path(path), native.contents(self))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the filled rows alone, and unpickles into RAM."""
        if type(self) is not EpisodicMemory:
            return super().__reduce__()  # type: ignore[return-value]
        return native.restore, (EpisodicMemory, native.contents(self), None)

    def _sweep(self, estimate: Estimator | Estimates, *rules: Rule) -> None:
        """Store each step's target, or with several rules the mean of theirs."""
        if self.merge:
            rules[0].require_mergeable()
        if len(self):
            targets = self._targets(estimate, rules, self._earned())
            self._shape_targets(rules[0].value_shape)
            self._store.fill("target", targets)

    def _reach(self, estimate: Estimator, *rules: Rule) -> ndarray:
        """How many rewards each step's target looks ahead, in the order of `ids()`.

        Adding ε to every reward raises an h-step return by ε·(1 - γ^h) / (1 - γ). That is solved
        for h, so it serves any rule, and a mixture of horizons gets one in between.
        """
        estimates, rewards = self._estimates(estimate, rules[0]), self._earned()
        plain = self._targets(estimates, rules, rewards)
        nudge = 1e-7 * (1 + np.abs(plain).max())
        gains = (self._targets(estimates, rules, rewards + nudge) - plain) / nudge
        gains = np.roll(gains.reshape(len(self), -1)[:, 0], -self._store.oldest_slot)
        if 0 < self.gamma < 1:
            gains = np.log(np.maximum(1 - gains * (1 - self.gamma), 1e-6)) / np.log(self.gamma)
        return np.clip(gains, 1, len(self))

    def _whole_returns(self, value_fn: ValueFunction) -> ndarray:
        """Monte Carlo returns in the order of `ids()`, with a value for any tail never seen."""
        rule, values = Rule("blend", blend=1), np.zeros(len(self))
        tails = self._links.tail_slots[: self._links.tail_count].astype(np.int64)
        values[tails] = self._estimates(_estimator(value_fn), rule, tails).values
        returns = self._targets(Estimates(values), [rule], self._earned())
        return np.roll(returns, -self._store.oldest_slot)

    def _targets(
        self, estimate: Estimator | Estimates, rules: Sequence[Rule], rewards: ndarray
    ) -> ndarray:
        """Every step's target. All arrays are in slot order."""
        if self.merge:
            return self._merged_targets(estimate, rules[0], rewards)
        steps = self._steps()._replace(rewards=rewards)
        estimates = self._estimates(estimate, rules[0])
        self._require_finite(estimates.values, steps.terminated)
        whole = self._read(np.arange(len(self))) if rules[0].reads_steps else None
        each = [rule.targets(steps, estimates, self.gamma, whole) for rule in rules]
        return np.mean(each, axis=0) if len(each) > 1 else each[0]

    def _steps(self) -> Steps:
        live = self._store.live
        return Steps(live("reward"), live("terminated"), live("successor"), self._store.oldest_slot)

    def _merged_targets(
        self, estimate: Estimator | Estimates, rule: Rule, rewards: ndarray
    ) -> ndarray:
        from ecmem.returns.fixed_point import build_graph, onward_values  # SciPy is slow to load

        store = self._store
        count, nodes, options, next_nodes = find_meetings(store, self._links, self._action.fields)
        going = ~store.live("terminated")
        arrivals = np.full(count, -1)  # for each node, one step that goes on to it
        arrivals[next_nodes[going]] = np.flatnonzero(going)
        slots, values = arrivals[arrivals >= 0], np.zeros(count)
        values[arrivals >= 0] = found = self._estimates(estimate, rule, slots).values
        self._require_finite(found, ~going[slots], slots)
        discounts = self.gamma * going
        graph = build_graph(count, nodes, options, rewards, discounts, next_nodes)
        onward = onward_values(graph, values, *rule.weights, rule.horizon)
        return rewards + discounts * onward[next_nodes]

    def _estimates(
        self, estimate: Estimator | Estimates, rule: Rule, slots: ndarray | None = None
    ) -> Estimates:
        """Those after those slots, or after all."""
        if isinstance(estimate, Estimates):
            return estimate if slots is None else estimate.of_rows(slots)
        slots, size = np.arange(len(self)) if slots is None else slots, self._batch_rows()
        found = {"values": np.empty((len(slots), *rule.value_shape))}
        for begin in range(0, len(slots), size):
            part = slots[begin : begin + size]
            some = estimate(self._ahead(part, self._store.columns["successor"][part]))
            some = some._replace(values=_shaped(some.values, len(part), rule))
            for name, rows in some._asdict().items():
                if rows is not None:
                    found[name] = found[name] if name in found else np.empty(len(slots))
                    found[name][begin : begin + size] = rows
        return Estimates(**found)

    def _ahead(self, slots: ndarray, successors: ndarray) -> Batch:
        """What an `Estimator` is given. Without a successor, `next_action` means nothing."""
        actions = self._store.read(self._action.fields, np.maximum(successors, 0))
        next_obs = self._obs.nest(self._links.next_obs(slots))
        return {"next_obs": next_obs, "next_action": self._action.nest(actions)}

    def _sample_windows(
        self,
        n: int,
        estimate: Estimator,
        rule: Rule,
        window: int,
        prioritized: bool,
        beta: float,
        hindsight: Hindsight | None = None,
    ) -> Batch:
        """`sample_targets`, where `estimate` sees the windows' `next_obs` and `next_action`."""
        windows = self._draw_windows(n, window, prioritized, beta, hindsight)
        return self._sweep_windows(windows, estimate(windows.rows), rule)

    def _draw_windows(
        self,
        n: int,
        window: int,
        prioritized: bool,
        beta: float,
        hindsight: Hindsight | None = None,
    ) -> Windows:
        (n, beta), store = self._check_draw(n, beta), self._store
        width = min(whole_number("window", window), len(self))
        links = store.live("successor"), store.live("predecessor")
        tree = self._prioritized().masses if prioritized else None
        slots, following = draw_windows(*links, tree, n, width, self._rng)
        weight = np.ones(n)
        if tree is not None:
            masses = blurred_masses(*links, trees.leaves(tree), slots, following, width)
            weight = self._prioritized().weights(masses, beta)

        rows = self._ahead(slots, slots[following])
        if hindsight:
            rows |= hindsight.relabel(self, slots, following)
        else:
            rows |= {"reward": self._earned()[slots], **store.read(["terminated"], slots)}
        return Windows(slots, following, weight[:n], rows)

    def _sweep_windows(self, windows: Windows, estimates: Estimates, rule: Rule) -> Batch:
        (slots, following, weight, rows), store = windows, self._store
        n, hindsight = len(weight), "relabelled" in rows
        values = _shaped(estimates.values, len(slots), rule)
        steps = Steps(rows["reward"], rows["terminated"], following)
        self._require_finite(values, steps.terminated, slots)
        whole = rule.reads_steps and (rows if hindsight else self._read(slots))
        targets = rule.targets(steps, estimates._replace(values=values), self.gamma, whole or None)
        self._shape_targets(rule.value_shape)
        own = np.flatnonzero(~rows["relabelled"][:n]) if hindsight else slice(n)
        store.columns["target"][slots[own]] = targets[own]

        order = self._rng.permutation(n)
        batch = rows_of(rows, order) if hindsight else self._read(slots[order])
        return batch | {"target": targets[order], "weight": weight[order]}

    def _require_finite(
        self, values: ndarray, terminated: ndarray, slots: ndarray | None = None
    ) -> None:
        if np.isfinite(values).all():
            return
        # Nothing uses the value after a terminated step, so it may be anything.
        for row in np.flatnonzero(~np.isfinite(values.reshape(len(values), -1)).all(axis=1)):
            if not terminated[row]:
                step_id = self._store.ids(np.array(row if slots is None else slots[row]))
                raise InputError(
                    f"value_fn gave {values[row]} for step {step_id}; no target changed"
                )

    def _shape_targets(self, shape: tuple[int, ...]) -> None:
        """Drop the stored targets on a change between one and two for each step."""
        if self._store.columns["target"].shape[1:] != shape:
            self._store.add_column("target", Field.of("target", (float, shape)))
            self._store.live("target")[:] = np.nan


def _estimator(value_fn: ValueFunction) -> Estimator:
    return lambda rows: Estimates(value_fn(rows["next_obs"]))


def _shaped(values: Any, rows: int, rule: Rule) -> ndarray:
    array, shape = as_numbers("value_fn's result", values), (rows, *rule.value_shape)
    if array.shape not in (shape, (*shape, 1)):
        raise InputError(f"value_fn gave shape {array.shape}, but rule {rule.name!r} needs {shape}")
    return np.ascontiguousarray(array, np.float64).reshape(shape)
