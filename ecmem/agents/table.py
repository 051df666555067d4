"""The agents by name, and the parts that each is composed of. Reading the table imports none."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from ecmem.errors import InputError, hint
from ecmem.imports import import_path, locate
from ecmem.settings import convert

if TYPE_CHECKING:
    from ecmem.learners.agent import Agent


class Entry(NamedTuple):
    """Each part is a class, or the "module:Class" of one below `ecmem.agents`."""

    summary: str
    algorithm: Any = None  # or a whole `Agent`. None: it is laid over the agent named as `base`
    learner: str = "off-policy"
    targets: str | None = None  # by default the algorithm's
    replay: Any = None
    reward: Any = None
    defaults: Mapping[str, Any] = MappingProxyType({})
    tuned: Mapping[str, Any] = MappingProxyType({})  # defaults that a stored config does not get


# Settings and algorithms keep the defaults of format version 1, and a new setting's default is the
# value that changes nothing. Better defaults go here, so that stored runs go on as they were.
_TD3: dict[str, Any] = {"exploration_noise": 0.2, "policy_smoothing": 0.2, "policy_critic": "least"}
_TD3 |= {"target_policy": False, "saturation_cost": 0.01, "prioritized": False}
_TD3 |= {"policy_average": 2000, "hidden": (128, 128)}
_DQN = {"action_gap": 0.7, "dueling": True, "epsilon_steps": 25_000, "prioritized": False}
_DQN |= {"policy_average": 2000}
_CREDIT = {"redistribute": True}
_THEN = {"channels_first": False}  # the exception: a mended fault, which stored weights depend on

_SHOWN = "demonstrations:WithDemonstrations"

# fmt: off
BUILT_IN = {
    "em-td3": Entry("TD3 with episodic targets", "td3:TD3", targets="windows",
                    tuned=_TD3 | _CREDIT),
    "em-ddpg": Entry("DDPG with episodic targets", "ddpg:DDPG", targets="windows", tuned=_CREDIT),
    "em-sac": Entry("SAC with episodic targets", "sac:SAC", targets="windows", tuned=_CREDIT),
    "em-dqn": Entry("DQN with episodic targets", "dqn:DQN", targets="windows",
                    tuned=_DQN | _CREDIT | {"watkins": True}),
    "gem": Entry("Generalizable episodic memory", "gem:GEM"),
    "mfec": Entry("Model-free episodic control", "mfec:MFEC"),
    "nec": Entry("Neural episodic control", "nec:NEC", "writing"),
    "emac": Entry("Episodic memory actor-critic", "emac:EMAC", replay="emac:WithNeighbours"),
    "vem": Entry("Offline: expectile values with memory sweeps", "vem:VEM"),
    "td3": Entry("Twin delayed DDPG", "td3:TD3", tuned=_TD3),
    "ddpg": Entry("Deep deterministic policy gradient", "ddpg:DDPG"),
    "noisy-td3": Entry("TD3 that explores by noisy layers", "noisy_td3:NoisyTD3"),
    "sac": Entry("Soft actor-critic", "sac:SAC"),
    "dqn": Entry("Deep Q-network, and its later forms", "dqn:DQN", tuned=_DQN),
    "vac": Entry("Vanilla actor-critic", "vac:VAC", "on-policy"),
    "ppo": Entry("Proximal policy optimization", "ppo:PPO", "on-policy"),
    "impala": Entry("Actor-critic with V-trace, on workers", "impala:IMPALA", "on-policy"),
    "rs-mpc": Entry("Random shooting through a learnt model", "rs_mpc:RandomShooting", "planning"),
    "me-trpo": Entry("TRPO inside an ensemble of models", "me_trpo:METRPO", "on-policy"),
    "bc": Entry("Offline: behaviour cloning", "bc:BC", "cloning"),
    "vae-bc": Entry("Offline: cloning by a conditional VAE", "vae_bc:VAEBC", "cloning"),
    "bcq": Entry("Offline: batch-constrained Q-learning", "bcq:BCQ"),
    "bear": Entry("Offline: Q-learning within the data's support", "bear:BEAR"),
    "brac": Entry("Offline: behaviour-regularized actor-critic", "brac:BRAC"),
    "gail": Entry("Imitation: a discriminator's reward", reward="gail:GAIL"),
    "airl": Entry("Imitation: adversarial inverse RL", reward="airl:AIRL"),
    "sqil": Entry("Imitation: a reward of 1 for demonstrations", replay="sqil:SQIL"),
    "dqfd": Entry("DQN from demonstrations", "dqfd:DQfD", replay=_SHOWN, tuned={"td_weight": 2.0}),
    "ddpgfd": Entry("DDPG from demonstrations", "ddpgfd:DDPGfD", replay=_SHOWN),
    "apex-dqn": Entry("Ape-X over DQN, on workers", replay="apex:ApeX", defaults={"base": "dqn"}),
    "apex-td3": Entry("Ape-X over TD3, on workers", replay="apex:ApeX", defaults={"base": "td3"}),
}
# fmt: on
_LEARNERS = {
    "off-policy": "ecmem.learners.off_policy:OffPolicy",
    "on-policy": "ecmem.learners.on_policy:OnPolicy",
    "cloning": "ecmem.learners.cloning:Cloning",
    "planning": "ecmem.agents.rs_mpc:Planning",
    "writing": "ecmem.agents.nec:Writing",
}
_registered: dict[str, Entry] = {}


def entries() -> dict[str, Entry]:
    return BUILT_IN | _registered


def list_agents(name: str | None = None) -> list[dict[str, Any]]:
    """Each agent's `name` and `summary`, or each of one agent's settings with its default."""
    if name is None:
        return [{"name": key, "summary": entry.summary} for key, entry in entries().items()]
    kind, defaults = resolve(name)
    rows = [row for part in kind.setting_classes() for row in part.documented()]
    return [row | {"default": defaults.get(row["name"], row["default"])} for row in rows]


def default_agent(action_space: Any) -> str:
    import math

    from ecmem.spaces.actions import COUNTABLE, MOST_CHOICES, Switches

    if not isinstance(action_space, COUNTABLE):
        return "em-td3"
    counts = Switches(action_space).counts
    return "em-dqn" if len(counts) == 1 or math.prod(counts) <= MOST_CHOICES else "ppo"


def register_agent(name: str, agent: "str | type", *, summary: str = "", **defaults: Any) -> None:
    """Let `name` stand for an `Agent` or `Algorithm` class, or for an agent with other defaults.

    Those defaults may be parts:

        register_agent("my-td3", "em-td3", target_rule=my_rule)
    """
    from ecmem.returns.rules import register_rule

    if not isinstance(name, str) or not name or ":" in name or name in BUILT_IN:
        raise InputError(f"{name!r} is taken, or is no name for an agent; choose another")
    check_settings(name, resolve(agent, defaults)[0], defaults)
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
    if path := import_path(agent):
        return path
    register_agent(agent.__name__, agent)
    return agent.__name__


def make_agent(
    name: str, observation_space: Any, action_space: Any, *, seed: int = 0, **settings: Any
) -> "Agent":
    """An agent for a loop of your own: call `act`, `observe` and `update` at every step.

    `name` is one of `ecmem agents`, a "module:Class", or an `Agent` or `Algorithm` class.
    """
    from ecmem.spaces.descriptions import as_gymnasium

    kind, defaults = resolve(name, settings, as_gymnasium(action_space))
    check_settings(name, kind, settings, ("frame_stack",))
    then = resolve(name, settings | {"format_version": 1}, as_gymnasium(action_space))[1]
    settings.pop("format_version", None)
    agent = kind(observation_space, action_space, seed=seed, **(defaults | settings))
    if then != defaults:
        agent.former_settings = then | settings
    return agent


def resolve(
    agent: "str | type", settings: Mapping[str, Any] | None = None, action_space: Any = None
) -> tuple[Any, dict[str, Any]]:
    """The `Recipe` or the `Agent` class that a name stands for, and its defaults.

    An overlay goes over the `base` that the settings name, or that suits the action space.
    Settings that state a `format_version` were stored, and get the defaults of that version.
    """
    settings, entry = dict(settings or {}), _entry_of(agent)
    if entry.algorithm:
        (kind, defaults), tuned = _composed(entry), entry.tuned
    else:
        usual = "dqn" if default_agent(action_space) == "em-dqn" else "sac"
        name = {**entry.defaults, **settings}.get("base") or usual
        role = "reward" if entry.reward else "replay"
        overlay, base = _located(entry.reward or entry.replay), _entry_of(name)
        kind, defaults = _composed(base) if base.algorithm else (None, {})
        if not isinstance(kind, tuple) or not overlay.suits(kind):
            raise InputError(f"{agent} cannot have the base {name!r}; use {overlay.BASES}")
        own = overlay.defaults_over(kind) | dict(entry.defaults) | {"base": name}
        kind, defaults = kind._replace(**{role: overlay}), defaults | own  # type: ignore[attr-defined]
        tuned = {
            key: value for key, value in base.tuned.items() if key not in (*own, *base.defaults)
        }
    if "format_version" in settings:
        return kind, {k: v for k, v in _THEN.items() if k in kind.setting_names()} | defaults
    left = set(entry.defaults)
    if "watkins" in tuned and convert("noisy", {**defaults, **settings}.get("noisy", False), bool):
        left.add("watkins")  # it guards against ε's random actions; noisy layers stall under it
    return kind, defaults | {key: value for key, value in tuned.items() if key not in left}


def check_settings(
    name: Any, kind: Any, settings: Mapping[str, Any], others: tuple[str, ...] = ()
) -> None:
    """Refuse a setting that is neither the agent's nor among `others`, and say whose it is."""
    known, name = [*kind.setting_names(), *others], getattr(name, "__name__", name)
    for key in settings:
        if key not in known and key != "format_version":
            owners = [other for other in BUILT_IN if key in resolve(other)[0].setting_names()]
            owners.sort(key=lambda other: other not in name and name not in other)  # its twin first
            some = ", ".join(owners[:5]) + " and others" * (len(owners) > 5)
            way_out = f"it belongs to {some}" if owners else hint(key, known)
            raise InputError(f"{name} has no setting {key!r}; {way_out}")


def _entry_of(agent: "str | type") -> Entry:
    if not isinstance(agent, str):
        return Entry("", agent)
    if agent in entries():
        return entries()[agent]
    if ":" not in agent:
        raise InputError(f"unknown agent {agent!r}; {hint(agent, entries())}")
    return Entry("", locate(agent, "agent"))


def _located(part: Any) -> Any:
    return locate(f"ecmem.agents.{part}", "agent") if isinstance(part, str) else part


def _composed(entry: Entry) -> tuple[Any, dict[str, Any]]:
    from ecmem.learners.agent import Agent
    from ecmem.learners.algorithm import Algorithm
    from ecmem.learners.recipe import Recipe
    from ecmem.parts.targets import BY_NAME

    kind = _located(entry.algorithm)
    if not (isinstance(kind, type) and issubclass(kind, Agent | Algorithm)):
        raise InputError(f"{kind!r:.80} is not a subclass of ecmem.Agent or ecmem.Algorithm")
    if issubclass(kind, Agent):
        return kind, dict(entry.defaults)
    if lacking := sorted(kind.__abstractmethods__):
        raise InputError(f"the algorithm {kind.__name__} lacks {' and '.join(lacking)}")
    recipe = Recipe(locate(_LEARNERS[entry.learner], "learner"), kind)
    if entry.learner == "off-policy":
        from ecmem.learners.off_policy import Replay

        if (targets := entry.targets or kind.targets) not in BY_NAME:
            raise InputError(f"targets cannot be {targets!r}; {hint(targets, BY_NAME)}")
        replay = _located(entry.replay) or kind.replay or Replay
        recipe = recipe._replace(targets=BY_NAME[targets], replay=replay)
    return recipe, {**recipe.defaults, **entry.defaults}
