"""The settings of learners. Their defaults are `em-td3`'s; the table of agents has the others'."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal

from ecmem.core.annealing import AnnealingSettings
from ecmem.core.errors import InputError
from ecmem.core.imports import as_named
from ecmem.core.settings import UNSAVED, Settings, convert, setting
from ecmem.history.past import HistorySettings
from ecmem.learning.agent import AgentConfig

_USUAL_HINDSIGHT_SHARE = 0.8  # Andrychowicz et al. (2017) draw four goals for each real one


@dataclass(frozen=True)
class LearnerConfig(AgentConfig):
    learning_rate: Any = setting(2e-3, "The step size, or a schedule: f(updates).", above=0)
    batch_size: int = setting(128, "The rows of one update.", least=1)
    hidden: tuple[int, ...] = setting((128, 128), "The sizes of the hidden layers.", least=1)
    convolutions: bool | Literal["channels-last"] = setting(
        True, "Read images through convolutional layers. Their shape tells where the channels are."
    )
    observation_norm: bool = setting(True, "Standardise observations by running statistics.")
    warmup_steps: int = setting(2500, "Random steps before learning starts.", least=0)
    train_every: int = setting(100, "Steps between rounds of updates.", least=1)
    precision: str = setting(
        "float32", "The type of the hidden layers' products.", choices=("float32", "bfloat16")
    )
    device: str = setting("auto", "cpu, gpu, gpu:1 and so on; auto takes a GPU if there is one.")
    threads: int | None = setting(
        None, "TensorFlow's CPU threads; by default all cores.", least=1, most=4096
    )
    critic_network: Any = setting(None, "A part: f(inputs, outputs), giving a network.")
    policy_network: Any = setting(None, "A part: f(inputs, outputs), giving a network.")
    optimizer: Any = setting(None, "A part: f(learning_rate); or adam, adamw, rmsprop or sgd.")
    max_grad_norm: float | None = setting(None, "Clip each gradient to this norm.", above=0)
    extra_losses: dict[str, Any] = setting({}, "Parts: f(networks, batch), as critic or policy.")
    exploration: Any = setting(None, "A part: f(action, obs, step, rng); or greedy.")
    relabel: Any = setting(None, "A part: f(memory, batch), giving the rewards to learn from.")
    annotate: Any = setting(None, "A part: f(agent, steps), giving extra columns to store.")

    def __post_init__(self) -> None:
        rate = self.learning_rate
        is_schedule = callable(rate) or ":" in str(rate) or rate == UNSAVED
        if not is_schedule:
            object.__setattr__(self, "learning_rate", convert("learning_rate", rate, float))
        super().__post_init__()
        object.__setattr__(self, "extra_losses", as_named(self.extra_losses))
        if not self.hidden:
            raise InputError("hidden needs at least one layer, as in 256,256")


@dataclass(frozen=True)
class UpdateSettings(Settings):
    """Those of the `OffPolicyUpdater`."""

    updates_per_step: float = setting(1.0, "Updates for each environment step.", above=0)
    tau: float = setting(0.01, "The rate of the target networks' Polyak update.", above=0, most=1)
    policy_average: int = setting(
        2000, "The greedy policy averages the weights of about so many steps.", least=0
    )
    policy_lag: bool = setting(
        False,
        "Explore by the weights of the round before, so that updates have a core of their own. "
        "Not with priorities, or with a policy's network or `act` of your own.",
    )


@dataclass(frozen=True)
class OffPolicyConfig(AnnealingSettings, HistorySettings, UpdateSettings, LearnerConfig):
    critic_norm: bool = setting(True, "Normalise the critics' hidden layers.")
    prioritized: bool = setting(
        False, "Prioritized replay (PER): draw steps by their last TD error."
    )
    priority_beta: float = setting(
        0.4, "β of prioritized replay: the importance weights' power.", least=0, most=1
    )
    recent_steps: int = setting(
        0, "Half of the draws are from so many newest steps, unless prioritized.", least=0
    )
    find_deadline: bool = setting(
        False, "Take a time limit for a real end, if the observation shows it coming."
    )
    narrow_amounts: bool = setting(
        False, "Keep an amount whose range is 500 or more below what the warm-up finds to do harm."
    )
    hindsight: float = setting(
        0.0,
        "In a goal environment, the share of draws whose goal is one that was achieved; true: 0.8.",
        least=0,
        most=1,
    )
    novelty: float = setting(
        0.0, "The weight of a bonus for places that the memory has seldom seen; try 1.", least=0
    )

    def __post_init__(self) -> None:
        if _is_true_or_false(self.hindsight):
            on = convert("hindsight", self.hindsight, bool)
            object.__setattr__(self, "hindsight", _USUAL_HINDSIGHT_SHARE if on else 0.0)
        super().__post_init__()
        updates = self.train_every * self.updates_per_step
        if not math.isclose(round(updates), updates):
            fitting = Fraction(self.updates_per_step).limit_denominator(10**6).denominator
            raise InputError(
                f"train_every ({self.train_every}) times updates_per_step "
                f"({self.updates_per_step}) must be a whole number of updates; "
                f"try train_every={fitting}"
            )


@dataclass(frozen=True)
class OnPolicyConfig(LearnerConfig):
    epochs: int = setting(1, "Passes over each rollout of train_every steps.", least=1)
    gae_lambda: float = setting(
        0.95, "λ of generalized advantage estimation (GAE).", least=0, most=1
    )
    entropy_bonus: float = setting(0.0, "The weight of the policy's entropy.", least=0)


def _is_true_or_false(value: object) -> bool:
    """Whether it is a boolean, or a word such as "yes", and no number."""
    return str(value).strip().isalpha()
