"""A policy that sees no history, learnt from one that does.

What an action adds on average over the log's pasts is the wrong guide: a fourth message may help
after most of them, and harm after the three that the policy itself has sent. So the log's episodes
are replayed under the new policy's own actions, and it is fitted to the effects at the states that
it reaches there, as in DAgger (Ross et al., 2011).

Where nothing tells the time, every such policy may do worse than a log that acts at random (Singh
et al., 1994): it can only send always or never. Then it draws its actions as the log did.
"""

from collections.abc import Iterator

import numpy as np
from numpy import ndarray

from ecmem.fitting import boosting
from ecmem.fitting.choice import choose
from ecmem.fitting.losses import Matching
from ecmem.fitting.sample import Sample
from ecmem.logs.methods.baseline import Baseline
from ecmem.logs.methods.chooser import Chooser
from ecmem.logs.methods.estimation import Judge
from ecmem.logs.methods.replay import Path, Replay
from ecmem.logs.methods.support import Support

_ROUNDS = 3
_TOLERANCE = 0.03  # of the log's own regret: a policy that loses no more is good enough
_NEAR = 0.2  # likewise: one that loses more needs evidence of its own


def without_history(
    baseline: Baseline, teacher: Chooser, as_logged: Chooser, log_remembers: bool
) -> Chooser:
    """The simplest chooser that reads only observations, and has little regret by the `teacher`.

    `as_logged` draws the log's own actions, as told from the observations alone. It is returned,
    unless the student is near the teacher, or the log's real returns show that it earns more.
    It earns what the log did, unless the `log_remembers`: chose by what came earlier, too.
    """
    replay = Replay(baseline.log, baseline.history)
    log = replay.log

    def regrets(path: Path) -> ndarray:
        effects = teacher.effects(path.inputs)
        rows = np.arange(len(log))
        lost = effects[rows, teacher(path.inputs, log.allowed)] - effects[rows, path.actions]
        return log.totals(np.maximum(lost, 0))

    logs_regret = regrets(replay.as_logged()).mean()
    tolerance = _TOLERANCE * logs_regret
    students: dict[str, Chooser] = {}
    losses = {}
    for student, path in _students(replay, teacher, as_logged.support, baseline.sample.rng):
        name = str(len(students))
        students[name] = student
        losses[name] = regrets(path)
        if losses[name].mean() <= tolerance:
            break
    best = choose(losses, tolerance=tolerance).winner
    is_near_the_teacher = losses[best].mean() <= _NEAR * logs_regret
    if is_near_the_teacher or _earns_more(baseline, students[best], as_logged, log_remembers):
        return students[best]
    return as_logged


def _earns_more(
    baseline: Baseline, student: Chooser, as_logged: Chooser, log_remembers: bool
) -> bool:
    """Whether the student's cross-fitted estimate is a standard error above that of `as_logged`."""
    log = baseline.log
    judge = Judge(baseline)
    inputs = np.column_stack([log.obs, baseline.history.along(log)])
    gain = judge(student(inputs, log.allowed)).gain
    rival_gain = 0.0
    if log_remembers:
        rival_gain = min(judge(as_logged(inputs, log.allowed, seed=0)).gain.value, 0.0)
    return gain.cautious > rival_gain


def _students(
    replay: Replay, teacher: Chooser, support: Support, rng: np.random.Generator
) -> Iterator[tuple[Chooser, Path]]:
    """Each student with its path. The first are schedules: they read only what tells the time."""
    log = replay.log
    first_at_its_time = np.array([rows[0] for rows in log.by_time])[log.times]
    clocks = np.flatnonzero((log.obs == log.obs[first_at_its_time]).all(axis=0))
    teachers_path = replay(teacher)
    for columns in (clocks, np.arange(log.obs.shape[1])):
        path = teachers_path
        for _ in range(_ROUNDS):
            sample = Sample(path.inputs, log.groups, rng).only(columns)
            loss = Matching(teacher.effects(path.inputs), teacher.effects.basis)
            fit = boosting.with_trees(boosting.constant(sample, loss), sample, loss)
            student = Chooser(fit.model, support)
            path = replay(student)
            yield student, path
