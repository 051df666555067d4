"""The agents by name, and the parts that each is composed of. Reading the table imports none."""

import math
from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from ecmem.core.errors import InputError, hint
from ecmem.core.imports import import_path, locate

if TYPE_CHECKING:
    from gymnasium.spaces import Space

    from ecmem.learning.agent import Agent
    from ecmem.learning.recipe import Recipe


class Entry(NamedTuple):
    """One line of the table. A part is a class, or the "module:Class" of one in `ecmem.agents`.

    Attributes:
        summary: for `ecmem agents`.
        algorithm: or a whole `Agent`. With None, it is laid over the agent that `base` names.
        defaults: where they are not the settings' own.
        learner: the kind of round that runs the algorithm.
        targets: where an off-policy learner's targets come from; by default the algorithm says.
        replay: what such a learner draws from; by default its own memory.
        reward: what learns the rewards, if they are not the environment's.
        with_many_actions: more defaults for a `Box` of over six actions, below `defaults`.
    """

    summary: str
    algorithm: str | type | None = None
    defaults: Mapping[str, Any] = MappingProxyType({})
    learner: str = "off-policy"
    targets: str | None = None
    replay: str | type | None = None
    reward: str | type | None = None
    with_many_actions: Mapping[str, Any] = MappingProxyType({})


# The settings that most people need, which are shown first. An agent has one of the last two.
MAIN_SETTINGS = (
    *("steps", "seed", "eval_every", "gamma", "redistribute", "learning_rate", "hidden"),
    *("batch_size", "warmup_steps", "updates_per_step", "memory_size"),
    *("exploration_noise", "epsilon"),
)

_EPISODIC = {"history": "auto"}
_TUNED = {
    "gamma": 0.995,  # at 0.99 a fall after some hundred steps costs too little
    "recent_steps": 25_000,
    "anneal_after": 50_000,
    "find_deadline": True,
    "narrow_amounts": True,
}
# Noise on many actions adds up, and so do a critic's errors about them.
_FEW_ACTIONS = 6
_CAREFUL = {"exploration_noise": 0.1, "learning_rate": 1e-3}
_WIDE = {"hidden": (256, 256), "prioritized": True, "policy_average": 0}
_PAPER_ACTOR = {
    "exploration_noise": 0.1,
    "target_policy": True,
    "policy_smoothing": 0.0,
    "policy_critic": "first",
    "saturation_cost": 0.001,
    "saturation_fades": False,
    "scale_values": False,
    "cap_values": False,
    "gentle_warmup": False,
    "search": False,
    "policy_apart": False,
    "pessimism": 0.0,
}
_TD3_PAPER = _PAPER_ACTOR | {
    "hidden": (400, 300),
    "learning_rate": 1e-3,
    "batch_size": 100,
    "warmup_steps": 10_000,
    "train_every": 1,
    "tau": 0.0025,  # the paper's 0.005 at every second update
    "saturation_cost": 0.0,
    "policy_average": 0,
    "observation_norm": False,
    "actor_norm": False,
    "critic_norm": False,
}
_BEFORE_TD3 = {"policy_delay": 1, "smoothing_noise": 0.0, "target_policy": True}
_DDPG = _WIDE | _PAPER_ACTOR | _BEFORE_TD3
_SOFT = {"cap_values": False}  # a value that counts entropy may pass every return
_GEM = _PAPER_ACTOR | {
    "hidden": (400, 300),
    "learning_rate": 3e-4,
    "memory_size": 100_000,
    "warmup_steps": 25_000,
    "updates_per_step": 2.0,
    "tau": 0.005,  # 0.633 of the way in a round of 200
    "observation_norm": False,
    "policy_average": 0,
    "saturation_cost": 0.0,
    "policy_critic": "mean",
    "redistribute": False,
    "target_rule": "twin-floor",
}
_DQN = {
    "learning_rate": 1e-3,
    "warmup_steps": 1000,
    "updates_per_step": 0.5,
    "tau": 0.02,
    "policy_lag": True,
    "drop_idle_inputs": True,
    "find_deadline": True,
}
_SDQN = {
    "learning_rate": 1e-3,
    "warmup_steps": 1000,
    "updates_per_step": 0.5,
    "tau": 0.02,
    "find_deadline": True,
    "narrow_amounts": True,
}
_WITH_DEMONSTRATIONS = {"warmup_steps": 0, "n_step": 10, "prioritized": True, "policy_average": 0}
_DQFD = (
    _DQN
    | _WITH_DEMONSTRATIONS
    | {"epsilon_steps": 1, "dueling": False, "action_gap": 0.0, "scale_values": False}
    | {"policy_lag": False, "find_deadline": False}
)
_DDPGFD = _DDPG | _WITH_DEMONSTRATIONS | {"priority_alpha": 0.3, "priority_beta": 1.0}
_NEC = {"learning_rate": 1e-3, "hidden": (64, 64), "warmup_steps": 1000, "batch_size": 256}
_ON_POLICY = {"learning_rate": 1e-3, "hidden": (64, 64), "warmup_steps": 0, "memory_size": 100_000}
_IMPALA = _ON_POLICY | {"train_every": 200, "batch_size": 200, "entropy_bonus": 0.01}
_ME_TRPO = {
    "hidden": (64, 64),
    "warmup_steps": 0,
    "train_every": 1000,
    "epochs": 2,
    "models": 5,
    "lookahead": 50,
}
_OFFLINE = {"learning_rate": 1e-3, "warmup_steps": 0, "train_every": 10, "policy_average": 0}
_VEM = _OFFLINE | {
    "policy_delay": 1,
    "actor_norm": False,
    "redistribute": False,
    "target_rule": "max",
    "window": 10,
}
FOR_DATA_ALONE = {
    "redistribute": True,
    "target_rule": "lean",
    "hidden": (64, 64),
    "learning_rate": 3e-4,
    "train_every": 50,
}
# A learnt α would soar against the critic's spike at an expert's exact action.
_SQIL = {
    "prioritized": False,
    "temperature": 0.05,
    "target_entropy": None,
    "learning_rate": 5e-4,
    "policy_average": 2000,
}
_APEX = {"prioritized": True, "n_step": 3}

BUILT_IN = {
    "em-td3": Entry(
        "TD3 with episodic targets",
        "online.td3:TD3",
        _TUNED | _EPISODIC,
        targets="windows",
        with_many_actions=_CAREFUL,
    ),
    "em-ddpg": Entry(
        "DDPG with episodic targets",
        "online.ddpg:DDPG",
        _TUNED | _BEFORE_TD3 | _EPISODIC,
        targets="windows",
        with_many_actions=_CAREFUL,
    ),
    "em-sac": Entry(
        "SAC with episodic targets",
        "online.sac:SAC",
        _TUNED | _SOFT | _EPISODIC | {"temperature": 0.01},  # a step's scaled reward is about 0.05
        targets="windows",
    ),
    "em-dqn": Entry(
        "DQN with episodic targets", "online.dqn:DQN", _DQN | _EPISODIC, targets="windows"
    ),
    "em-sdqn": Entry(
        "Sequential DQN with episodic targets",
        "online.sdqn:SDQN",
        _SDQN | _EPISODIC | {"myopia": True},
        targets="windows",
    ),
    "gem": Entry("Generalizable episodic memory", "episodic.gem:GEM", _GEM),
    "mfec": Entry("Model-free episodic control", "episodic.mfec:MFEC"),
    "nec": Entry("Neural episodic control", "episodic.nec:NEC", _NEC, "writing"),
    "emac": Entry(
        "Episodic memory actor-critic",
        "online.ddpg:DDPG",
        _DDPG | {"priority_alpha": 0.5, "priority_beta": 0.0},
        replay="episodic.emac:EMAC",
    ),
    "vem": Entry("Offline: expectile values with memory sweeps", "offline.vem:VEM", _VEM),
    "td3": Entry("Twin delayed DDPG", "online.td3:TD3", _TUNED, with_many_actions=_CAREFUL),
    "td3-paper": Entry("TD3 with its paper's networks and settings", "online.td3:TD3", _TD3_PAPER),
    "ddpg": Entry("Deep deterministic policy gradient", "online.ddpg:DDPG", _DDPG),
    "noisy-td3": Entry(
        "TD3 that explores by noisy layers",
        "online.noisy_td3:NoisyTD3",
        _WIDE | _PAPER_ACTOR | {"exploration_noise": 0.0},
    ),
    "sac": Entry("Soft actor-critic", "online.sac:SAC", _WIDE | _SOFT | {"scale_values": False}),
    "dqn": Entry("Deep Q-network, and its later forms", "online.dqn:DQN", _DQN),
    "sdqn": Entry("Sequential DQN, for actions of several parts", "online.sdqn:SDQN", _SDQN),
    "vac": Entry(
        "Vanilla actor-critic",
        "online.vac:VAC",
        _ON_POLICY | {"train_every": 64, "gae_lambda": 0.0},
        "on-policy",
    ),
    "ppo": Entry(
        "Proximal policy optimization",
        "online.ppo:PPO",
        _ON_POLICY | {"train_every": 1000, "batch_size": 100, "epochs": 10},
        "on-policy",
    ),
    "impala": Entry(
        "Actor-critic with V-trace, on workers", "online.impala:IMPALA", _IMPALA, "on-policy"
    ),
    "rs-mpc": Entry(
        "Random shooting through a learnt model",
        "model_based.rs_mpc:RandomShooting",
        {"warmup_steps": 1000, "hidden": (64, 64)},
        "planning",
    ),
    "me-trpo": Entry(
        "TRPO inside an ensemble of models", "model_based.me_trpo:METRPO", _ME_TRPO, "on-policy"
    ),
    "regrets": Entry(
        "Offline: the actions' effects, chosen by held-out episodes",
        "offline.regrets:Regrets",
        {"gamma": 1.0},
    ),
    "bc": Entry("Offline: behaviour cloning", "offline.bc:BC", _OFFLINE, "cloning"),
    "vae-bc": Entry(
        "Offline: cloning by a conditional VAE", "offline.vae_bc:VAEBC", _OFFLINE, "cloning"
    ),
    "bcq": Entry("Offline: batch-constrained Q-learning", "offline.bcq:BCQ", _OFFLINE),
    "bear": Entry(
        "Offline: Q-learning within the data's support",
        "offline.bear:BEAR",
        _OFFLINE | {"policy_delay": 1, "policy_average": 2000},
    ),
    "brac": Entry(
        "Offline: behaviour-regularized actor-critic",
        "offline.brac:BRAC",
        _OFFLINE | {"exploration_noise": 0.0},
    ),
    "gail": Entry("Imitation: a discriminator's reward", reward="imitation.gail:GAIL"),
    "airl": Entry("Imitation: adversarial inverse RL", reward="imitation.airl:AIRL"),
    "sqil": Entry(
        "Imitation: a reward of 1 for demonstrations", None, _SQIL, replay="imitation.sqil:SQIL"
    ),
    "dqfd": Entry(
        "DQN from demonstrations",
        "imitation.dqfd:DQfD",
        _DQFD,
        replay="imitation.demonstrations:WithDemonstrations",
    ),
    "ddpgfd": Entry(
        "DDPG from demonstrations",
        "imitation.ddpgfd:DDPGfD",
        _DDPGFD,
        replay="imitation.demonstrations:WithDemonstrations",
    ),
    "apex-dqn": Entry("Ape-X over DQN", None, _APEX | {"base": "dqn"}, replay="online.apex:ApeX"),
    "apex-td3": Entry("Ape-X over TD3", None, _APEX | {"base": "td3"}, replay="online.apex:ApeX"),
}

_FEW_COMBINATIONS = 16  # of several choices; each of so few can be valued on its own
_FEW_VALUES = 5  # of a whole number; noise on an action seldom gets from one of so few to the next

_LEARNERS = {
    "off-policy": "ecmem.learning.off_policy:OffPolicy",
    "on-policy": "ecmem.learning.on_policy:OnPolicy",
    "cloning": "ecmem.learning.cloning:Cloning",
    "planning": "ecmem.agents.model_based.rs_mpc:Planning",
    "writing": "ecmem.agents.episodic.nec:Writing",
}
_registered: dict[str, Entry] = {}


def list_agents(name: str | None = None) -> list[dict[str, Any]]:
    """Each agent's `name` and `summary`, or one agent's settings.

    Args:
        name: the agent whose settings are wanted. Each has its `name`, `default` and `meaning`,
            and `main` says whether it is among the few that most people need. Those come first.
    """
    if name is None:
        entries = BUILT_IN | _registered
        return [{"name": key, "summary": entry.summary} for key, entry in entries.items()]
    rows = {row["name"]: row for section in resolve(name).sections for row in section.documented()}
    main = [rows.pop(key) | {"main": True} for key in MAIN_SETTINGS if key in rows]
    return main + [row | {"main": False} for row in rows.values()]


def default_agent(action_space: "Space | None") -> str:
    """The agent that `auto` stands for, where there is an environment."""
    from gymnasium import spaces

    if _can_be_listed(action_space, _FEW_COMBINATIONS):
        return "em-dqn"
    if isinstance(action_space, spaces.Box):
        gaps = action_space.high.astype(float) - action_space.low
        has_few_values = ((gaps > 0) & (gaps < _FEW_VALUES)).any()
        return "em-sdqn" if action_space.dtype.kind != "f" and has_few_values else "em-td3"
    of_parts = spaces.MultiDiscrete | spaces.MultiBinary | spaces.Dict | spaces.Tuple
    return "em-sdqn" if isinstance(action_space, of_parts) else "em-td3"


def _can_be_listed(action_space: "Space | None", combinations: int) -> bool:
    """Whether it is one choice, or several that have at most so many combinations."""
    from ecmem.core.actions import COUNTABLE, Switches

    if not isinstance(action_space, COUNTABLE):
        return False
    counts = Switches(action_space).counts
    return len(counts) == 1 or math.prod(counts) <= combinations


def register_agent(name: str, agent: "str | type", *, summary: str = "", **defaults: Any) -> None:
    """Let `name` stand for an `Agent` or `Algorithm` class, or for an agent with other defaults.

        register_agent("my-td3", "em-td3", target_rule=my_rule)

    Args:
        name: the new name. It lasts for the process.
        agent: the class, its "module:Class", or another agent's name.
        summary: its line in `list_agents`.
        defaults: settings, which may be parts.
    """
    from ecmem.returns.rules import register_rule

    if not isinstance(name, str) or not name or ":" in name or name in BUILT_IN:
        raise InputError(f"{name!r} is taken, or is no name for an agent; choose another")
    resolve(agent, defaults)
    if callable(defaults.get("target_rule")):
        register_rule(name, defaults["target_rule"])
        defaults["target_rule"] = name
    entry = _entry_of(agent)
    summary = summary or f"based on {getattr(agent, '__name__', agent)}"
    _registered[name] = entry._replace(summary=summary, defaults={**entry.defaults, **defaults})


def name_of(agent: "str | type") -> str:
    """What config.json calls it. A class that cannot be imported is registered by its own name."""
    if not isinstance(agent, type):
        return agent
    path = import_path(agent)
    if path:
        return path
    register_agent(agent.__name__, agent)
    return agent.__name__


def make_agent(
    name: "str | type",
    observation_space: "Space",
    action_space: "Space",
    *,
    seed: int = 0,
    **settings: Any,
) -> "Agent":
    """An agent for a loop of your own: call `act`, `observe` and `update` at every step.

    Args:
        name: one of `ecmem agents`, a "module:Class", or an `Agent` or `Algorithm` class.
        observation_space: the environment's.
        action_space: the environment's.
        seed: decides all that is random in the agent.
        settings: any of the agent's, and `frame_stack` if the observations are stacked.
    """
    frame_stack = settings.pop("frame_stack", 1)
    recipe = resolve(name, settings, action_space)
    return recipe.make(observation_space, action_space, seed=seed, frame_stack=frame_stack)


def resolve(
    agent: "str | type",
    settings: Mapping[str, Any] = MappingProxyType({}),
    action_space: "Space | None" = None,
    others: tuple[str, ...] = (),
) -> "Recipe":
    """The agent's classes and settings. A setting is refused unless it is its own or in `others`.

    An overlay goes over the `base` that the settings name, or that suits the action space.
    """
    if action_space is not None:
        from ecmem.core.spaces import as_gymnasium

        action_space = as_gymnasium(action_space)
    entry = _entry_of(agent)
    if entry.algorithm:
        recipe = _composed(_suited(entry, action_space), settings)
    else:
        recipe = _overlaid(agent, entry, settings, action_space)
    known = [*recipe.settings, *others]
    unknown = [key for key in settings if key not in known]
    if unknown:
        raise _unknown_setting(getattr(agent, "__name__", str(agent)), unknown[0], known)
    return recipe


def _overlaid(
    agent: "str | type",
    entry: Entry,
    settings: Mapping[str, Any],
    action_space: "Space | None",
) -> "Recipe":
    """The recipe of an overlay's base, with the overlay's part and its defaults."""
    from ecmem.core.actions import MAX_CHOICES

    usual_base = "sdqn" if default_agent(action_space) == "em-sdqn" else "sac"
    if _can_be_listed(action_space, MAX_CHOICES):
        usual_base = "dqn"
    name = {**entry.defaults, **settings}.get("base") or usual_base
    base = _entry_of(name)
    overlay = _located(entry.reward or entry.replay)
    if not (base.algorithm and overlay.suits(_composed(base, {}))):
        raise InputError(f"{agent} cannot have the base {name!r}; use {overlay.BASES}")
    both = base._replace(defaults={**base.defaults, **entry.defaults})
    both = both._replace(reward=overlay) if entry.reward else both._replace(replay=overlay)
    return _composed(_suited(both, action_space), {**settings, "base": name})


def _suited(entry: Entry, action_space: "Space | None") -> Entry:
    """That entry, with its defaults for so many actions."""
    if action_space is None or math.prod(action_space.shape or ()) <= _FEW_ACTIONS:
        return entry
    return entry._replace(defaults={**entry.with_many_actions, **entry.defaults})


def _unknown_setting(name: str, key: str, known: list[str]) -> InputError:
    if key == "credit" and "redistribute" in known:
        return InputError(f"{name} has no setting 'credit'; 'redistribute' turns it on and off")
    owners = [other for other in BUILT_IN if key in resolve(other).settings]
    if not owners:
        return InputError(f"{name} has no setting {key!r}; {hint(key, known)}")
    owners.sort(key=lambda other: other not in name and name not in other)  # its twin first
    listed = ", ".join(owners[:5])
    if len(owners) > 5:
        listed += " and others"
    return InputError(f"{name} has no setting {key!r}; it belongs to {listed}")


def _entry_of(agent: "str | type") -> Entry:
    known = BUILT_IN | _registered
    if not isinstance(agent, str):
        return Entry("", agent)
    if agent not in known and ":" not in agent:
        raise InputError(f"unknown agent {agent!r}; {hint(agent, known)}")
    return known.get(agent) or Entry("", locate(agent, "agent"))


def _located(part: str | type | None) -> Any:
    return locate(f"ecmem.agents.{part}", "agent") if isinstance(part, str) else part


def _composed(entry: Entry, settings: Mapping[str, Any]) -> "Recipe":
    """The recipe of an entry that has an algorithm, or that is a whole `Agent`."""
    from ecmem.learning.acting import AlgorithmsOwn
    from ecmem.learning.agent import Agent
    from ecmem.learning.algorithm import Algorithm
    from ecmem.learning.drawing import Replay
    from ecmem.learning.recipe import Component, Recipe
    from ecmem.learning.values.scale import ValueSettings
    from ecmem.learning.values.targets import BY_NAME

    kind = _located(entry.algorithm)
    if not (isinstance(kind, type) and issubclass(kind, Agent | Algorithm)):
        raise InputError(f"{kind!r:.80} is not a subclass of ecmem.Agent or ecmem.Algorithm")
    if issubclass(kind, Agent):
        return Recipe(kind, kind.Config.pick({**entry.defaults, **settings}))
    missing = kind.missing_methods()
    if missing:
        raise InputError(f"the algorithm {kind.__name__} lacks {' and '.join(missing)}")
    values = {**kind.defaults, **entry.defaults, **settings}

    def component(part: str | type) -> Component:
        located = _located(part)
        return Component(located, located.Config.pick(values))

    learner = locate(_LEARNERS[entry.learner], "learner")
    algorithm = component(kind)
    recipe = Recipe(
        kind=learner,
        config=learner.Config.pick(values),
        algorithm=algorithm,
        explorer=component(kind.explorer_for(algorithm.config) or AlgorithmsOwn),
        reward=component(entry.reward) if entry.reward else None,
    )
    if entry.learner != "off-policy":
        return recipe
    targets = entry.targets or kind.targets
    if targets not in BY_NAME:
        raise InputError(f"targets cannot be {targets!r}; {hint(targets, BY_NAME)}")
    return replace(
        recipe,
        targets=BY_NAME[targets].pick(values),
        replay=component(entry.replay or Replay),
        values=ValueSettings.pick(values) if kind.takes_value_scale else None,
    )
