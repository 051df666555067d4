"""The episodic memory, as its users call it. The other modules of this package do the work."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, SupportsFloat

import numpy as np
from gymnasium import spaces
from numpy import ndarray
from numpy.typing import ArrayLike

from ecmem import migrations
from ecmem.core.batches import Batch
from ecmem.core.errors import InputError, whole_number
from ecmem.core.fields import Field
from ecmem.core.files import PathLike, as_path
from ecmem.formats import sealed
from ecmem.formats.endings import format_for
from ecmem.memory import sampling, saving, sweeping
from ecmem.memory.graph import Graph
from ecmem.memory.hindsight import Hindsight
from ecmem.memory.neighbours import EmbedFunction, Neighbours
from ecmem.memory.redistribution.explanation import Explanation, explain
from ecmem.memory.redistribution.methods import Method, check_method
from ecmem.memory.schema import ColumnKind, SpaceValue, Stream
from ecmem.memory.summary import summarize
from ecmem.memory.sweeping import ValueFunction
from ecmem.returns.rules import Estimates, Rule, RuleFunction
from ecmem.tables.schema import Schema

# From a memory and a batch of N of its steps to the rewards [N] that are to be learnt from.
RelabelFunction = Callable[["EpisodicMemory", Batch], ArrayLike]


class EpisodicMemory:
    """A replay memory whose transitions are linked into trajectories.

    Each step gets an id, which is never reused. A step is *live* until the memory, once full,
    evicts it to make room; the oldest goes first.

    A batch is a dict of arrays: `id`, `obs`, `action`, `reward`, `next_obs`, `terminated`,
    `truncated`, `next_id` (-1: none), `target` (NaN until swept), `mc_return` and extra columns.
    After `redistribute` it holds `credit` too, and `pending` once any step has been.

    Args:
        capacity: the most steps that it holds.
        observation_space: a `Box`, `Discrete`, `MultiDiscrete`, `MultiBinary`, `Dict` or `Tuple`.
        action_space: a space of the same kinds.
        gamma: the discount of targets and Monte Carlo returns.
        alpha: a prioritized draw is in proportion to priority ** alpha.
        seed: the seed of the random draws.
        merge: "exact" joins trajectories wherever their observations are equal.
        frame_stack: says that an observation is that many frames, so that each is stored once.
        columns: extra columns by name, each a dtype, a `(dtype, shape)` pair or a space.
        directory: keeps the rows in mapped scratch files there, and not in RAM.
    """

    def __init__(
        self,
        capacity: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        *,
        gamma: float = 0.99,
        alpha: float = 0.6,
        seed: int | None = None,
        merge: str | None = None,
        frame_stack: int = 1,
        columns: Mapping[str, ColumnKind] | None = None,
        directory: PathLike | None = None,
    ) -> None:
        self.graph = Graph(
            capacity,
            observation_space,
            action_space,
            gamma=gamma,
            alpha=alpha,
            seed=seed,
            merge=merge,
            frame_stack=frame_stack,
            columns=columns,
            directory=directory,
        )
        self.observation_space = self.graph.observation_space
        self.action_space = self.graph.action_space
        self.neighbours = Neighbours(self.graph)
        self.metadata: dict[str, Any] = {}  # `notes` and `mean_return`, and anything of yours

    @property
    def capacity(self) -> int:
        """The most steps that the memory holds."""
        return self.graph.capacity

    @property
    def gamma(self) -> float:
        """The discount."""
        return self.graph.gamma

    @property
    def alpha(self) -> float:
        """α of prioritized replay: the power of each priority."""
        return self.graph.alpha

    @property
    def merge(self) -> str | None:
        """How trajectories are joined: "exact", or None."""
        return self.graph.merge

    @property
    def frame_stack(self) -> int:
        """The number of frames that make up one observation."""
        return self.graph.frame_stack

    @property
    def columns(self) -> dict[str, tuple[np.dtype[Any], tuple[int, ...]]]:
        """The dtype and the shape of each extra column."""
        return {name: (field.dtype, field.shape) for name, field in self.graph.extras.items()}

    def __len__(self) -> int:
        return len(self.graph.store)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self):,} steps, capacity {self.capacity:,}>"

    # Storing

    def add(
        self,
        obs: SpaceValue,
        action: SpaceValue,
        reward: SupportsFloat,
        next_obs: SpaceValue,
        terminated: bool,
        truncated: bool,
        *,
        stream: Stream = 0,
        pending: bool = False,
        **columns: Any,
    ) -> int:
        """Store one step and return its id.

        The step follows the last one of its stream, if that left its episode open at `obs`. If it
        left it open elsewhere, the environment was reset, and that episode closes as truncated.

        Args:
            obs: the observation that was acted on.
            action: the action that was taken.
            reward: the reward that it got.
            next_obs: the observation that followed, even if the episode then ended.
            terminated: whether the episode reached a terminal state.
            truncated: whether a time limit cut the episode off. `terminated` wins over it.
            stream: an int or a str that names the environment, where there are several.
            pending: says that more of the step's reward is to come, by `pay`.
            **columns: the values of extra columns. One that is left out holds zeros.
        """
        if "pending" in self.graph.extras:  # a column of the user's own
            columns["pending"] = pending
            pending = False
        return self.graph.add(
            obs, action, reward, next_obs, terminated, truncated, stream, pending, columns
        )

    def add_batch(
        self,
        obs: SpaceValue,
        action: SpaceValue,
        reward: ArrayLike,
        next_obs: SpaceValue,
        terminated: ArrayLike,
        truncated: ArrayLike,
        *,
        streams: Iterable[Stream] | None = None,
        **columns: Any,
    ) -> ndarray:
        """Store one step of each of N environments, and return their ids [N].

        Leave out the rows in which a vector environment only reset, and name the others' streams.

        Args:
            obs: the observations that were acted on, [N, ...].
            action: the actions that were taken, [N, ...].
            reward: their rewards, [N].
            next_obs: the observations that followed, [N, ...].
            terminated: whether each episode reached a terminal state, [N].
            truncated: whether a time limit cut each episode off, [N].
            streams: the stream of each row, all different. By default row i is of stream i.
            **columns: the values of extra columns, each [N, ...].
        """
        batch = {
            "obs": obs,
            "action": action,
            "reward": reward,
            "next_obs": next_obs,
            "terminated": terminated,
            "truncated": truncated,
            **columns,
        }
        return self.graph.add_batch(batch, streams)

    def add_episode(
        self,
        observations: SpaceValue,
        actions: SpaceValue,
        rewards: ArrayLike,
        terminated: bool,
        *,
        pending: bool = False,
        **columns: Any,
    ) -> ndarray:
        """Store a whole episode of T steps, and return their ids [T].

        Args:
            observations: [T + 1, ...], from the first observation to the final one.
            actions: the actions that were taken, [T, ...].
            rewards: their rewards, [T].
            terminated: True if it reached a terminal state, and False if a time limit cut it off.
            pending: says that more of the last step's reward is to come, by `pay`.
            **columns: the values of extra columns, each [T, ...].
        """
        return self.graph.add_episode(observations, actions, rewards, terminated, pending, columns)

    def pay(self, ids: ArrayLike, amounts: ArrayLike) -> ndarray:
        """Add late rewards to stored steps. Returns [N], which is False for each evicted step.

        For `redistribute`, a payment ends a segment of the trajectory at its step.

        Args:
            ids: the steps to pay, [N], in any order. They need not have been pending.
            amounts: what is added to each one's reward, [N] or one number for all.
        """
        return self.graph.pay(ids, amounts)

    def pending(self) -> ndarray:
        """The live ids that await a payment, oldest first."""
        slots = self.graph.payments.pending_slots()
        return np.sort(self.graph.store.ids(slots))

    def add_column(self, name: str, kind: ColumnKind) -> None:
        """Add an extra column. The steps that are already stored get zeros.

        Args:
            name: its key in batches and its keyword in `add`, so a Python identifier.
            kind: a dtype, a `(dtype, shape)` pair or a space.
        """
        self.graph.add_column(name, kind)

    def end_episode(self, stream: Stream = 0) -> None:
        """Close an open episode as truncated, as a time limit would.

        Args:
            stream: the stream whose episode ends. If it has no open one, nothing happens.
        """
        self.graph.end_episode(stream)

    def update(self, ids: ArrayLike, **columns: Any) -> None:
        """Relabel stored steps. `mc_return` follows new rewards at once, and targets at a sweep.

        Args:
            ids: the live steps to change, [N].
            **columns: new values of `reward`, `action`, `target` or extra columns, each [N, ...].
                For all but `action`, one number can stand for all rows.
        """
        self.graph.update(ids, columns)
        if "action" in columns:
            self.neighbours.forget_actions()

    def clear(self) -> None:
        """Remove every step. Ids go on from where they were."""
        self.graph.clear()
        self.metadata = {}

    # Reading

    def ids(self) -> ndarray:
        """Every live id, oldest first."""
        return self.graph.ids()

    def trajectories(self) -> list[ndarray]:
        """The ids of each trajectory in time order, open ones included."""
        return self.graph.trajectories()

    def get(self, ids: ArrayLike) -> Batch:
        """A batch of copies of stored steps.

        Args:
            ids: the steps to read, [N]. One that is not live raises KeyError.
        """
        return self.graph.read(self.graph.live_slots(ids))

    def priorities(self, ids: ArrayLike) -> ndarray:
        """The priorities [N] of stored steps, before `alpha` is applied.

        Args:
            ids: the live steps to read, [N].
        """
        return self.graph.priorities(ids)

    def update_priorities(self, ids: ArrayLike, priorities: ArrayLike) -> None:
        """Set priorities, for prioritized experience replay (Schaul et al., 2016).

        Args:
            ids: [N]. A step evicted since its draw is skipped. Of repeats, the last wins.
            priorities: [N] or one number for all, such as absolute TD errors. None may be negative.
        """
        self.graph.update_priorities(ids, priorities)

    def summary(self) -> dict[str, Any]:
        """What `ecmem inspect` prints: counts, spaces, rewards, returns and bytes."""
        return summarize(self)

    # Sampling

    def sample(
        self,
        n: int,
        *,
        prioritized: bool = False,
        beta: float = 0.4,
        n_step: int | None = None,
        next_action: bool = False,
        replace: bool = True,
        inverse: bool = False,
        recent: int = 0,
        hindsight: Hindsight | None = None,
        relabel: RelabelFunction | None = None,
    ) -> Batch:
        """A batch of random steps, with their importance `weight`.

        Args:
            n: the number of steps.
            prioritized: draws in proportion to priority ** alpha, and not uniformly.
            beta: the exponent of the importance weights. 1 undoes all of the priorities' bias.
            n_step: makes `reward` the discounted sum over that many steps, or up to the end of the
                trajectory; after `redistribute`, it sums their credit. `next_obs`, `next_id` and
                the end flags are then those of the last step summed, and `discount` is the factor
                on the value at `next_obs`.
            next_action: adds the action taken at `next_obs`, or zeros where `next_id` is -1.
            replace: False draws no step twice.
            inverse: draws in inverse proportion to priority ** alpha.
            recent: half of the draws are then from so many newest steps, and half from all.
            hindsight: a `Hindsight`, to give some steps a goal that their trajectory achieved.
            relabel: `relabel(memory, batch)` gives the rewards to use, as for `sweep`.
        """
        graph = self.graph
        if n_step is not None:
            n_step = whole_number("n_step", n_step)
        slots, weights = sampling.draw(
            graph, n, prioritized or inverse, beta, replace=replace, inverse=inverse, recent=recent
        )
        batch = sampling.read_ahead(graph, slots, n_step, relabelled(self, hindsight, relabel))
        if next_action:
            batch["next_action"] = sampling.next_actions(graph, batch["next_id"])
        batch["weight"] = graph.mask_unknown(slots, weights)
        return batch

    def sample_sequences(
        self, n: int, length: int, *, prioritized: bool = False, beta: float = 0.4
    ) -> Batch:
        """Sequences of consecutive steps, as a batch of [n, length, ...]; `weight` is [n].

        A sequence stops where its trajectory does. After that `valid` is False, ids are -1 and all
        else is zero.

        Args:
            n: the number of sequences. The first step of each is drawn as by `sample`.
            length: the most steps of a sequence.
            prioritized: draws the first steps by their priorities.
            beta: the exponent of the importance weights.
        """
        length = whole_number("length", length)
        first_slots, weights = sampling.draw(self.graph, n, prioritized, beta)
        batch = sampling.sequences(self.graph, first_slots, length)
        batch["weight"] = weights
        return batch

    def sample_triples(self, n: int, *, swap: bool = False) -> dict[str, Any]:
        """Triples for a time-contrastive loss: batches `anchor`, `positive` and `negative`.

        The positive is the anchor's successor, and the negative adjoins neither of them. From the
        first call on, a column `served` counts how often each step was drawn in each role.

        Args:
            n: the number of triples.
            swap: exchanges anchor and positive in half of the rows, which `swapped` marks.
        """
        return sampling.triples(self.graph, n, swap)

    # Targets

    def sweep(
        self,
        value_fn: ValueFunction | ndarray | Estimates,
        *,
        rule: str | RuleFunction | Rule = "max",
        horizon: int | None = None,
        blend: float = 0.7,
        floor: bool = False,
        rise: float = 0.9,
        relabel: RelabelFunction | None = None,
    ) -> None:
        """Compute the `target` of every step, by a backward pass along each trajectory.

        Args:
            value_fn: `value_fn(next_obs)` is called on batches. It returns values [N], or [N, K]
                for K columns of targets, or [N, 2] for the twin rule; or `Estimates`, which add a
                trace and a bonus. If it has a keyword `next_action`, it is given the action that
                was taken there, and likewise any `next_mask`. In its place you can give its
                result for all of `ids()`.
            rule: how a step's value and its successor's return are combined. "one-step" is the TD
                target, "max" the best n-step return, "blend" Peng's Q(λ), "lean" a Q(λ) that
                trusts good outcomes more, and "twin" GEM's double estimate. For a rule of your
                own, see `register_rule`.
            horizon: the most rewards that a target may sum. None sets no limit.
            blend: the λ of "blend", and of "lean" where the successor's return is below the value.
            floor: keeps the target of "twin" at or above the one-step target.
            rise: the λ of "lean" where the successor's return is above the value.
            relabel: `relabel(memory, batch)` gives the rewards [N] to use. The stored ones stay.
        """
        rule = _as_rule(rule, horizon=horizon, blend=blend, floor=floor, rise=rise)
        sweeping.sweep(self.graph, value_fn, rule, rewards_of(self, relabel))

    def sample_targets(
        self,
        n: int,
        value_fn: ValueFunction,
        *,
        window: int = 50,
        rule: str | RuleFunction | Rule = "max",
        horizon: int | None = None,
        blend: float = 0.7,
        floor: bool = False,
        rise: float = 0.9,
        prioritized: bool = False,
        beta: float = 0.4,
        recent: int = 0,
        hindsight: Hindsight | None = None,
        relabel: RelabelFunction | None = None,
    ) -> Batch:
        """Like `sample`, with fresh targets: windows of linked steps are drawn, swept and shuffled.

        A merged memory has no windows, and is swept in full.

        Args:
            n: the number of steps.
            value_fn: a function, as for `sweep`. It is called once, on fewer than `n + window`
                rows, whatever the memory's size.
            window: the most consecutive steps in a window. Its last step bootstraps.
            rule: the rule that makes the targets, as for `sweep`.
            horizon: the most rewards that a target may sum.
            blend: the λ of "blend", and of "lean" after a bad outcome.
            floor: keeps the target of "twin" at or above the one-step target.
            rise: the λ of "lean" after a good outcome.
            prioritized: draws a window in proportion to the mean priority ** alpha of its steps.
            beta: the exponent of the importance weights.
            recent: half of the windows are then from so many newest steps, and half from all.
            hindsight: a `Hindsight`, to give some windows a goal that their trajectory achieved.
            relabel: as for `sweep`. It sees only the rows that are drawn.
        """
        if not callable(value_fn):
            raise InputError(f"value_fn must be a function of next_obs, not {value_fn!r:.60}")
        rule = _as_rule(rule, horizon=horizon, blend=blend, floor=floor, rise=rise)
        n, beta = sampling.check_draw(len(self), n, beta)
        if self.merge:
            if hindsight:
                raise InputError("hindsight needs single trajectories; leave it or merge out")
            self.sweep(value_fn, rule=rule, relabel=relabel)
            return self.sample(n, prioritized=prioritized, beta=beta, recent=recent)
        read_relabelled = relabelled(self, hindsight, relabel)
        drawn = sweeping.windows(self.graph, n, window, prioritized, beta, read_relabelled, recent)
        estimates = sweeping.ask(value_fn, drawn.rows, len(drawn.slots), rule, drawn.slots)
        return sweeping.sweep_windows(self.graph, drawn, estimates, rule)

    def reach(
        self, value_fn: ValueFunction, *, relabel: RelabelFunction | None = None, **options: Any
    ) -> ndarray:
        """The effective horizon of a sweep: how many rewards ahead each step's target looks.

        The result is in the order of `ids()`. No stored target changes.

        Args:
            value_fn: a function, as for `sweep`.
            relabel: gives the rewards to use, as for `sweep`.
            **options: `rule`, `horizon`, `blend`, `floor` and `rise`, as for `sweep`.
        """
        rule = _as_rule(**options)
        horizons = sweeping.reach(self.graph, value_fn, rule, rewards_of(self, relabel))
        return self.graph.oldest_first(horizons)

    def compare_values(
        self, q_fn: Callable[[Batch], ArrayLike], ids: ArrayLike | None = None
    ) -> dict[str, ndarray]:
        """A critic's values beside the returns: `id`, `value`, `target`, `mc_return`, `complete`.

        `complete` says that the step's episode terminated, so that its `mc_return` lacks no tail.

        Args:
            q_fn: `q_fn(batch)` gives the critic's values [N], as `agent.values` does.
            ids: the live steps to compare. By default, all.
        """
        if ids is None:
            ids = self.ids()
        return sweeping.compare_values(self.graph, q_fn, self.graph.live_slots(ids))

    # Reward redistribution

    def redistribute(self, method: Method = True) -> ndarray:
        """Work out which steps earned the rewards, and return each one's credit, as `ids()` runs.

        From then on, sweeps and n-step sums use `credit`, and batches hold it. `reward` and
        `mc_return` stay as they were paid. Steps that are added later get credit by the last fit.

        Args:
            method: True chooses among the rivals, so that credit equals reward unless held-out
                payments show that earlier steps earned them. A rival's name, such as "even",
                forces that one. A method of your own has `fit(episodes)` and `__call__(episode)`.
        """
        check_method(method)
        credit = self.graph.credited()
        credit.fit(method)
        return self.graph.oldest_first(credit.values())

    def update_credit(self, method: Method = True) -> dict[str, float]:
        """`redistribute`, if a fifth of the steps are new. It is cheap to call at every step.

        Returns `credit_explained`, the share of held-out payments' variance that the last fit
        explained, and `credit_in_use`, which is 1 while credit differs from reward.

        Args:
            method: as for `redistribute`.
        """
        check_method(method)
        credit = self.graph.credited()
        credit.update(method)
        finding = credit.finding
        return {"credit_explained": finding.explained, "credit_in_use": float(finding.in_use)}

    def explain(self) -> Explanation:
        """Whether credit is on and why, which rivals it beat, and which inputs carry it.

        It tells of the last fit. Where there has been none, it tries one and changes nothing.
        """
        schema = Schema.of(self)
        if self.graph.credit and self.graph.credit.fitted:
            return explain(self.graph, self.graph.credit, schema, fresh=False)
        view = self.graph.with_fresh_credit()
        return explain(view, view.credited(), schema, fresh=True)

    # Neighbours

    def embed(
        self,
        embed_fn: EmbedFunction | None = None,
        *,
        size: int = 32,
        with_action: bool = False,
        seed: int = 0,
        refresh: bool = True,
    ) -> None:
        """Choose the embedding that `nearest` measures in; steps are embedded as they are needed.

        Args:
            embed_fn: `embed_fn(batch)` gives [N, D] from `obs` and `action`, as `agent.embed`
                does. By default the embedding is the flat observation.
            size: a wider embedding is brought down to this width by a random projection.
            with_action: appends the flat action to the default embedding.
            seed: the seed of the random projection.
            refresh: True embeds every step anew. False keeps the embeddings that were made in the
                same way, which hands a loaded memory its function back.
        """
        self.neighbours.embed(embed_fn, size, with_action, seed, refresh)

    def learn_embedding(
        self, *, size: int = 8, updates: int = 2000, seed: int = 0, with_action: bool = False
    ) -> None:
        """Train an embedding of observations on the memory's own links, and let `nearest` use it.

        Distances in it are about the number of steps between two observations. It is saved with
        the memory. Calling this again goes on training it, and refreshes every step's embedding.

        Args:
            size: the width of the embedding.
            updates: the number of gradient steps.
            seed: the seed of the first weights and of the minibatches.
            with_action: appends the flat action to those `size` numbers.
        """
        self.neighbours.learn(size, updates, seed, with_action)

    def embeddings(self, ids: ArrayLike) -> ndarray:
        """The embeddings [N, D] of stored steps.

        Args:
            ids: the live steps to read, [N].
        """
        return self.neighbours.embeddings(ids)

    def nearest(
        self, obs: SpaceValue, k: int = 1, *, action: SpaceValue | None = None, probes: int = 16
    ) -> dict[str, ndarray]:
        """The `id` and Euclidean `distance` of the steps nearest to each query, nearest first.

        Args:
            obs: a batch of N observations, which gives [N, k]; or one, which gives [k].
            k: the number of neighbours.
            action: the action of each query, where the embedding has the action in it.
            probes: among more than 4,096 steps, the search scans only so many of about √len
                cells, and may miss a neighbour.
        """
        return self.neighbours.nearest(obs, k, action, probes)

    # Files

    def save(self, path: PathLike, format: str | None = None) -> None:
        """Write a file for `load_memory`.

        Args:
            path: where to write. An earlier file there stays whole until this one is.
            format: "ecmem"; or "npz", "d4rl" or "minari", which are for other tools and hold the
                steps and their extra columns alone. By default it is the one that the path's
                ending names, and else "ecmem".
        """
        file = as_path(path)
        format = format_for(file, format, "ecmem")
        if format == "ecmem":
            sealed.write(file, saving.contents(self))
        else:
            from ecmem.formats.exports import export  # HDF5 is slow to load

            export(self, file, format)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the filled rows alone, and unpickles into RAM."""
        if type(self) is not EpisodicMemory:
            return super().__reduce__()  # type: ignore[return-value]
        return saving.restore, (EpisodicMemory, saving.contents(self), None)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(migrations.memory_attributes(self, state))


def rewards_of(memory: EpisodicMemory, relabel: RelabelFunction | None) -> ndarray:
    """The rewards [len] that a full sweep makes its targets of, in slot order."""
    read_relabelled = relabelled(memory, None, relabel)
    if read_relabelled is None or not len(memory):
        return memory.graph.earned()
    slots = np.arange(len(memory))
    unlinked = np.full(len(memory), -1)
    rewards = np.empty(len(memory))
    for chunk in memory.graph.chunks(len(memory)):
        rewards[chunk] = read_relabelled(slots[chunk], unlinked[chunk])["reward"]
    return rewards


def relabelled(
    memory: EpisodicMemory, hindsight: Hindsight | None, relabel: RelabelFunction | None
) -> sampling.Relabelled | None:
    """A function that reads the memory's steps with new goals or rewards, if either is wanted."""
    if not (hindsight or relabel):
        return None

    def read_relabelled(slots: ndarray, following: ndarray) -> Batch:
        if hindsight:
            steps = hindsight.relabel(memory, slots, following)
        else:
            steps = memory.graph.read(slots)
            steps["reward"] = memory.graph.earned()[slots]
        if relabel:
            rewards = Field.of("relabel's result", float).check(relabel(memory, steps), len(slots))
            steps["reward"] = np.array(rewards)
        return steps

    return read_relabelled


def _as_rule(rule: str | RuleFunction | Rule = "max", **options: Any) -> Rule:
    """The `Rule` of that name or function. One that is given whole keeps its own options."""
    return rule if isinstance(rule, Rule) else Rule(rule, **options)
