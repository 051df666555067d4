"""A round in two lanes, which meet only where the next one begins.

    critics   K updates ────────────────────────────────────────┐
    policy    K / delay updates, then the next steps are taken ─┴─ the next round's targets

A round's targets are made before it, so the critics need nothing of the policy. The policy climbs
the critics as they stood when the round began. So the numbers are those of one core that takes the
policy's lane first.

The critics start at once if the policy reads copies of them. If it reads any variable of their
lane, they start after its updates. If they use the policy's own variables, acting waits for them.

Under `policy_lag` the steps have a lane to themselves, and are taken by a round's weights only once
the next has begun. That also serves an algorithm such as DQN, whose policy is its critic.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from numpy import ndarray

from ecmem.core.errors import require_finite
from ecmem.networks.backend import Tensor, cpu_threads
from ecmem.networks.forks import require_same_process
from ecmem.networks.layers import Layers
from ecmem.networks.xla import Compiled, Fused, Outcome, Tensors
from ecmem.policy.perceptron import Architecture, NumpyPerceptron, Weights

Round = Callable[[dict[str, ndarray], int], Outcome]  # of batches, and the updates before them


class Lane:
    """Runs one round at a time, on a thread of its own if it may and there is a core for it.

    Attributes:
        outcome: of the last round that has ended.
    """

    def __init__(self, run_round: Round, device: str) -> None:
        self.has_a_core = device.startswith("CPU") and cpu_threads() > 1
        self.outcome: Outcome | None = None
        self._run_round = run_round
        self._thread = ThreadPoolExecutor(1, "ecmem-lane")
        self._pid = os.getpid()
        self._job: Future[Outcome] | None = None

    def start(self, batches: dict[str, ndarray], updates_before: int, on_its_thread: bool) -> None:
        if on_its_thread and self.has_a_core:
            require_same_process(self._pid)
            self._job = self._thread.submit(self._run_round, batches, updates_before)
        else:
            self._record(self._run_round(batches, updates_before))

    def wait(self) -> None:
        """For the learner: wait for the round, and take its outcome or raise its error."""
        self.wait_idly()
        job = self._job
        self._job = None
        if job:
            self._record(job.result())

    def wait_idly(self) -> None:
        """Wait for the round, and change nothing. Any thread may call it."""
        job = self._job
        if job and not job.done():
            require_same_process(self._pid)
            job.exception()

    def _record(self, outcome: Outcome) -> None:
        require_finite("a loss", np.array([outcome.loss, outcome.delayed_loss or 0]))
        self.outcome = outcome


class _AwaitedPerceptron(NumpyPerceptron):
    """One whose weights are read only after `wait` has returned."""

    def __init__(self, architecture: Architecture, wait: Callable[[], None]) -> None:
        super().__init__(architecture)
        self._wait = wait

    @property
    def weights(self) -> Weights:
        self._wait()
        return self._weights

    @weights.setter
    def weights(self, weights: Weights) -> None:
        self._weights = weights


class Lagged:
    """Runs a whole round beside the exploring. A call returns the outcome of the round before.

    Args:
        run_round: It ends with the weights of the policy that explores, and last the greedy one's.
        architecture: Of those two.

    Attributes:
        greedy: The greedy policy's network. It does not lag, and so waits for the round.
    """

    def __init__(self, run_round: Round, architecture: Architecture, device: str) -> None:
        self._run_round = run_round
        self.lane = Lane(self._run_and_load, device)
        self.greedy = _AwaitedPerceptron(architecture, self.lane.wait_idly)

    def __call__(self, batches: dict[str, ndarray], updates_before: int) -> Outcome:
        """Begin a round on `batches` [K, B, ...]. The first, which compiles, is waited for."""
        self.lane.wait()
        earlier = self.lane.outcome
        self.lane.start(batches, updates_before, on_its_thread=earlier is not None)
        outcome = earlier or self.lane.outcome
        assert outcome
        return outcome._replace(finished=outcome.finished[:1])

    def _run_and_load(self, batches: dict[str, ndarray], updates_before: int) -> Outcome:
        outcome = self._run_round(batches, updates_before)
        if outcome.finished and np.isfinite(outcome.finished[-1]).all():  # or else the run fails
            self.greedy.load(outcome.finished[-1])
        return outcome


class Lanes:
    """Runs a round's updates, with the critics' on a thread of their own.

    Args:
        critics: The critics' updates.
        policy: The policy's updates. It is given every `delay`-th batch.
        delay: How many updates of the critics there are for each of the policy.
        copies: By each critic that has one, the copy that `policy` reads in its place.
        acting: The networks that acting reads.
        constants: Variables that neither lane changes, and that both may therefore read.
        needs_errors: Whether a call waits for the critics, for each row's error. If not, they go
            on after it, and the loss that it returns is theirs of the round before.

    Attributes:
        lane: The critics' lane.
    """

    def __init__(
        self,
        critics: Fused,
        policy: Fused,
        delay: int,
        *,
        copies: Mapping[Layers, Layers],
        acting: Sequence[Layers],
        constants: Sequence[Tensor],
        needs_errors: bool,
    ) -> None:
        self._critics = critics
        self._policy = policy
        self._delay = delay
        self._copies = copies
        self._acting_ids = {id(variable) for network in acting for variable in network.variables}
        self._constant_ids = {id(variable) for variable in constants}
        self._needs_errors = needs_errors

        device = critics.function.device
        self._refresh_copies = Compiled(self._assign_copies, device)
        self.lane = Lane(critics, device)

    def __call__(self, batches: dict[str, ndarray], updates_before: int) -> Outcome:
        """One round on `batches` [K, B, ...]."""
        self.lane.wait()
        of_critics = self.lane.outcome

        first = self._delay - 1 - updates_before % self._delay
        policy_batches = {name: rows[first :: self._delay] for name, rows in batches.items()}
        policy_is_due = len(policy_batches["obs"]) > 0
        if policy_is_due and self._copies:
            self._refresh_copies({})

        side_by_side = self._critics_can_run_beside_policy()
        if side_by_side:
            self._start_critics(batches)
        policy_loss = None
        finished: list[ndarray] = []
        if policy_is_due:
            outcome = self._policy(policy_batches, 0)
            policy_loss = outcome.loss
            finished = outcome.finished
        if not side_by_side:
            self._start_critics(batches)

        if of_critics is None or self._needs_errors:
            self.lane.wait()
            of_critics = self.lane.outcome
        assert of_critics
        return Outcome(of_critics.loss, policy_loss, of_critics.errors, finished)

    def _start_critics(self, batches: dict[str, ndarray]) -> None:
        self.lane.start(batches, 0, on_its_thread=self._critics_can_run_beside_acting())

    def _assign_copies(self, no_inputs: Tensors) -> list[Tensor]:
        for critic, copy in self._copies.items():
            for original, variable in zip(critic.variables, copy.variables, strict=True):
                variable.assign(original)
        return []

    # A lane's variables are known once it has been traced. A user's losses or networks may give
    # the two lanes any in common.

    def _critics_can_run_beside_acting(self) -> bool:
        critics = self._critics.function
        if not (self.lane.has_a_core and critics.traces):
            return False
        return critics.variable_ids.isdisjoint(self._acting_ids)

    def _critics_can_run_beside_policy(self) -> bool:
        policy = self._policy.function
        if not (self._critics_can_run_beside_acting() and policy.traces):
            return False
        shared = self._critics.function.variable_ids & policy.variable_ids
        return shared <= self._constant_ids
