"""The one training loop: environment → collector → memory → sweep → learner → policy."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from typing import Any, NamedTuple

import numpy as np

from ecmem.core.errors import DivergenceError, InputError
from ecmem.envs.accounts import RECENT_EPISODES
from ecmem.envs.members import SETTLED_RETURN, Episode
from ecmem.envs.sources import Source
from ecmem.envs.state import State
from ecmem.learning.agent import action_of
from ecmem.memory import saving
from ecmem.memory.redistribution.explanation import in_words
from ecmem.memory.storage.payments import Ledger
from ecmem.runs import checkpoint
from ecmem.runs.callbacks import Callbacks
from ecmem.runs.collector import Collector, without_open_episodes
from ecmem.runs.evaluator import completed, evaluate, remarks_on
from ecmem.runs.folder import RunFolder
from ecmem.runs.logger import Logger
from ecmem.runs.progress import Row
from ecmem.runs.recorder import normalisation_of
from ecmem.runs.run import Run
from ecmem.runs.signals import deferred_signals

_MAX_FAILURES = 3  # of one step of the environment, after which its episode is given up
_KEEP_THEM = "state_dict() and load_state_dict() of the layer that pays can keep them"


class Watchers(NamedTuple):
    callbacks: Callbacks
    progress: bool  # whether to show a bar


class Loop:
    """Steps, learns, evaluates and saves, until a limit is reached.

    Without an `eval_source`, it borrows a training environment for evaluation, and restores it.

    Whatever raises, a resume goes on as if nothing had:
    - an environment: the actions are saved, and are taken again;
    - a callback: the other callbacks hear of the step first;
    - an evaluation: it stays due;
    - the agent: it may have changed in part, so the checkpoint before is kept to go on from.
    """

    def __init__(
        self, run: Run, collector: Collector, eval_source: Source | None, watchers: Watchers
    ) -> None:
        self._run = run
        self._agent = run.agent
        self._config = run.options
        self._collector = collector
        self._eval_source = eval_source
        self._tell = watchers.callbacks
        self._shows_bar = watchers.progress
        self._folder = RunFolder(run.folder) if run.folder else None
        self._recent: deque[Episode] = deque(maxlen=RECENT_EPISODES)
        self._remarks: set[str] = set()  # that have been made
        self._metrics: dict[str, float] = {}
        self._ledger = Ledger()
        self._began = time.monotonic()
        self._report_is_due = False
        self._is_in_agent = False  # whether a call that changes the agent has yet to return
        self._failures = 0  # attempts at the next step of the environment, this one included
        self._owed_since = np.zeros(0, np.int64)  # the steps that were pending at the resume

    def train(self, saved: dict[str, Any] | None = None) -> None:
        """Train to a limit, from the start or from a checkpoint's state."""
        run = self._run
        with deferred_signals() as signals:
            self._log = Logger(
                self._folder,
                rows=run.progress,
                step=self._agent.steps,
                total=self._config.steps,
                bar=self._shows_bar,
            )
            run.loop = self
            with closing(self._log):
                try:
                    self._begin(saved)
                    self._run_to_the_end(signals)
                except BaseException as error:
                    self._log.note(f"failed at step {self._agent.steps}: {error!r}")
                    raise
                finally:
                    run.loop = None

    def _run_to_the_end(self, signals: list[int]) -> None:
        try:
            self._tell("on_start", self._run)
            self._report_if_due()
            while not (signals or self._limit_reached()):
                self._step()
            self._end(interrupted=bool(signals))
            self._tell.raise_held()
        except DivergenceError as error:  # the last checkpoint is better than these weights
            raise DivergenceError(f"at step {self._agent.steps}, {error}") from None
        except (Exception, SystemExit):
            with suppress(Exception):  # the first error is the one to tell
                self._save_after_failure()
            raise

    def _begin(self, saved: dict[str, Any] | None) -> None:
        agent = self._agent
        self._log.note(f"training {self._config.agent} from step {agent.steps} on {agent.device}")
        self._run.snapshots.drop_after(agent.steps)
        if saved is None:
            self._snapshot()
            self._save()
            return
        self._recent.extend(saved["recent_episodes"])
        self._metrics = saved["figures"]
        self._began = time.monotonic() - saved["seconds"]
        self._ledger = Ledger(saved["ledger"])
        if "unfinished" in saved:
            self._report_is_due = saved["unfinished"]["report"]
            self._failures = saved["unfinished"]["failures"]
        self._restore_environments(saved["collector"])
        if self._config.workers or saved["lives"]:  # a worker's environment is never saved
            self._tell_of_lost_payments(len(agent.memory.pending()))
        elif not any(source.payments_lost for source in self._collector.sources):
            self._owed_since = agent.memory.pending()
        if self._folder and not self._folder.memory.exists():  # a fork
            self._save()

    def _step(self) -> None:
        agent = self._agent
        steps_before = agent.steps
        episode = None
        if agent.offline:
            agent.steps += 1
        else:
            episode = self._take_step()
        self._is_in_agent = True
        metrics = self._learn()
        self._is_in_agent = False

        if metrics:
            self._keep_metrics(metrics)
        self._log.count_step(agent.steps - steps_before)
        self._tell("on_step", self._run, agent.steps)
        if metrics:
            counts = {"step": agent.steps, "updates": agent.updates}
            self._tell("on_update", self._run, counts | metrics)
        if episode:
            self._run.episodes += 1
            self._recent.append(episode)
            self._tell("on_episode", self._run, {"step": agent.steps} | episode)
        self._report_is_due = _is_multiple(agent.steps, self._config.eval_every)
        self._report_if_due()
        if _is_multiple(agent.steps, self._config.checkpoint_every):
            self._save()

    def _take_step(self) -> Episode | None:
        """Store one step of an environment, and return the episode that it ended, if any."""
        agent = self._agent
        self._failures += 1
        try:
            step = self._collector.step(self._act)
        except InputError as error:
            raise InputError(f"step {agent.steps}: {error}") from None
        step_id = agent.memory.graph.store.next_id
        self._is_in_agent = True
        try:
            step.give_to(agent.observe, agent.takes_masks)
        except Exception:
            if agent.memory.graph.store.next_id == step_id:  # it was refused as a whole
                self._collector.put_back(step)
                self._is_in_agent = False
            raise
        self._failures = 0
        self._ledger.enter(step.stream, step_id, step.pay, agent.pay)
        self._run.last_step = step
        return step.episode

    def _act(self, source: Source) -> list[Any]:
        self._is_in_agent = True
        members = zip(source.observations, source.masks, source.streams, strict=True)
        actions = [action_of(self._agent, obs, mask, stream=x) for obs, mask, x in members]
        self._is_in_agent = False
        return actions

    def _learn(self) -> dict[str, float]:
        return self._agent.update() or {}

    def _keep_metrics(self, metrics: dict[str, float]) -> None:
        """Keep a round's metrics, and write a line in the log for each switch that it changed."""
        credit_in_use = metrics.get("credit_in_use")
        if credit_in_use not in (None, self._metrics.get("credit_in_use")):
            self._tell_of_credit(credit_in_use)
        for column, value in metrics.items():
            if value != self._metrics.get(column, 0):
                text = self._agent.describe_switch(column, bool(value))
                if text:
                    self._log.note(f"step {self._agent.steps}: {text}")
        self._metrics |= metrics

    def _tell_of_credit(self, in_use: float | None) -> None:
        credit = None if self._agent.shards else self._agent.memory.graph.credit
        text = in_words(credit.finding) if credit else f"Credit is on in {in_use:.0%} of shards."
        self._log.note(f"step {self._agent.steps}: {text}")

    def _limit_reached(self) -> bool:
        config = self._config
        return (
            self._tell.stop
            or (config.steps is not None and self._agent.steps >= config.steps)
            or (config.episodes is not None and self._run.episodes >= config.episodes)
            or (config.minutes is not None and self._seconds() >= 60 * config.minutes)
            or (config.stop_return is not None and self._latest_return() >= config.stop_return)
        )

    def _latest_return(self) -> float:
        """That of the last evaluation on today's task, or NaN."""
        rows = self._run.progress[self._run.compared_from :]
        return rows[-1].get("eval_return", math.nan) if rows else math.nan

    def _end(self, interrupted: bool) -> None:
        step = self._agent.steps
        if not interrupted and not self._has_row_for_this_step():
            self._report()
        self._tell.raise_held()
        self._tell("on_end", self._run)
        if self._has_row_for_this_step():
            self._run.log_in_last_row()
        self._tell_of_overdue_payments()
        self._save()
        if interrupted and self._folder:
            self._log.warn(f"saved at step {step}; go on with: ecmem resume {self._folder.quoted}")
        else:
            self._log.note(f"stopped at step {step}")

    def _has_row_for_this_step(self) -> bool:
        rows = self._run.progress
        return bool(rows) and rows[-1]["step"] == self._agent.steps

    def _report_if_due(self) -> None:
        """Raise what a callback has raised, before the report and after it."""
        self._tell.raise_held()
        if self._report_is_due:
            if self._has_row_for_this_step():  # the last attempt failed as it wrote its files
                self._run.progress.pop()
            self._report()
            self._report_is_due = False
            self._tell.raise_held()

    def _snapshot(self) -> None:
        self._run.snapshots.take(self._agent, self._config.snapshots)

    def _report(self) -> None:
        self._snapshot()
        episodes = self.evaluate(self._config.eval_episodes)
        self._record(self._row(), episodes, self._run.policy_state)

    def _row(self) -> Row:
        """All of a row but its evaluation."""
        row: Row = {"step": self._agent.steps, "episodes": self._run.episodes}
        row |= {"updates": self._agent.updates, "seconds": round(self._seconds(), 3)}
        row |= self._training_means()
        row |= {name: float(value) for name, value in self._metrics.items()}
        if self._run.data_return is not None:
            row["data_return"] = self._run.data_return
        return row

    def _training_means(self) -> Row:
        """The recent episodes' means. With late rewards, the return is of the last whole ones."""
        means = _means("train", completed(self._recent))
        if means.pop(f"train_{SETTLED_RETURN}", None) is not None:
            settled = [episode.get(SETTLED_RETURN, math.nan) for episode in self._recent]
            known = [value for value in settled if not math.isnan(value)]
            if known:
                means["train_return"] = known[-1]
            else:
                del means["train_return"]
        return means

    def _record(
        self, training: Row, episodes: list[Episode], state: Callable[[], dict[str, Any]]
    ) -> None:
        """Add a row to the run's progress. `state` gives what to save if that row is the best."""
        run = self._run
        row = {name: training[name] for name in ("step", "episodes", "updates", "seconds")}
        row |= _means("eval", episodes)
        if episodes:
            row["eval_return_std"] = float(np.std([episode["return"] for episode in episodes]))
        row |= training | run.logged
        rivals = run.progress[run.compared_from :]
        best = max([-math.inf, *(old.get("eval_return", math.nan) for old in rivals)])
        for remark in sorted(remarks_on(episodes)):
            self._warn_once(remark)
        run.progress.append(row)
        self._log.report(run.progress)
        if self._folder and row.get("eval_return", math.nan) > best:
            checkpoint.write(self._folder.best, state())
        run.logged = {}
        self._tell("on_evaluation", run, dict(row))
        run.log_in_last_row()

    def _warn_once(self, remark: str) -> None:
        if remark not in self._remarks:
            self._remarks.add(remark)
            self._log.warn(remark)

    def evaluate(self, count: int) -> list[Episode]:
        """That many evaluation episodes, which leave training as it was."""
        if not count:
            return []
        statistics = self._run.statistics = self.statistics()
        if self._eval_source:
            return evaluate(self._agent, self._eval_source, statistics, self._config, count)
        borrowed = self._collector.sources[0]
        before = borrowed.state_dict()
        try:
            return evaluate(self._agent, borrowed, statistics, self._config, count)
        finally:
            has_repeated = borrowed.load_state_dict(before, moved_on=True)
            self._tell_of_restore(has_repeated, borrowed.payments_lost)

    def _restore_environments(self, state: dict[str, Any]) -> None:
        has_repeated = self._collector.load_state_dict(state)
        lost = sum(source.payments_lost for source in self._collector.sources)
        self._tell_of_restore(has_repeated, lost)

    def _tell_of_restore(self, has_repeated: bool, payments_lost: int) -> None:
        if not has_repeated:
            self._log.warn(
                f"at step {self._agent.steps}, the environment did not repeat its open episode "
                "from the same seed and actions; a new episode begins"
            )
        self._tell_of_lost_payments(payments_lost)

    def _tell_of_lost_payments(self, count: int) -> None:
        if count:
            self._log.warn(
                f"at step {self._agent.steps}, the payments owed to {count:,} pending steps are "
                f"lost, since the environment's own record of them is not restored; {_KEEP_THEM}"
            )

    def _tell_of_overdue_payments(self) -> None:
        """Warn if steps from before the resume still wait, though later ones have been paid."""
        if not len(self._owed_since):
            return
        graph = self._agent.memory.graph
        ids = self._agent.memory.ids()
        paid, _ = graph.payments.of(graph.store.slots(ids[ids > self._owed_since.max()]))
        overdue = np.intersect1d(self._owed_since, self._agent.memory.pending())
        if len(overdue) and not np.isnan(paid).all():
            self._log.warn(
                f"{len(overdue):,} steps that were pending at the resume have had no payment, "
                f"though later ones have, so those may be lost; {_KEEP_THEM}"
            )

    def statistics(self) -> State:
        """What the training environment's wrappers have learnt by now."""
        return self._collector.sources[0].statistics()

    def _save_after_failure(self) -> None:
        self._save()
        step = self._agent.steps
        if self._folder and self._folder.before_failure.exists():
            self._log.warn(
                f"saved at step {step}, where the agent may have changed in part. A resume goes on "
                f"from the checkpoint before, unless you remove {self._folder.before_failure}"
            )
        else:
            self._log.note(f"saved at step {step}")

    def _save(self, **more: Any) -> None:
        run = self._run
        if self._failures:
            with suppress(Exception):  # the environment may no longer answer
                run.statistics = self.statistics()
        else:
            run.statistics = self.statistics()
        self._agent.memory.metadata |= normalisation_of(run.statistics)
        self._ledger.forget_before(self._agent.memory.graph.store.first_id)
        if not self._folder:
            return
        state: dict[str, Any] = run.policy_state() | {
            "held_out": saving.contents(run.held_out) if run.held_out else None,
            "ledger": self._ledger.state_dict(),
            "config": run.config,
            "collector": self._collector.state_dict(),
            "recent_episodes": list(self._recent),
            "figures": self._metrics,
            "seconds": self._seconds(),
            "lives": 0,  # of workers
        }
        if self._failures >= _MAX_FAILURES:
            state["collector"] = without_open_episodes(state["collector"])
            self._log.warn(
                f"one step has failed {_MAX_FAILURES} times; a resume begins a new episode"
            )
        elif self._failures or self._report_is_due:
            state["unfinished"] = {"failures": self._failures, "report": self._report_is_due}
        # With workers no run repeats exactly, so the newest state is the one to go on from.
        is_partial = self._is_in_agent and not self._config.workers
        checkpoint.save(self._folder, self._agent.memory, state | more, is_partial)

    def _seconds(self) -> float:
        return time.monotonic() - self._began


def _is_multiple(steps: int, period: int) -> bool:
    """A period of 0 means never."""
    return period > 0 and steps % period == 0


def _means(prefix: str, episodes: Iterable[Episode]) -> Row:
    """The mean of each of the episodes' figures, under its name with that prefix."""
    columns: dict[str, list[float]] = {}
    for episode in episodes:
        for name, value in episode.items():
            columns.setdefault(f"{prefix}_{name}", []).append(value)
    return {name: float(np.mean(values)) for name, values in columns.items()}
