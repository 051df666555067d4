"""The agents by name. Reading the table imports none of them."""

from collections import ChainMap
from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from ecmem.errors import InputError, hint
from ecmem.imports import locate

if TYPE_CHECKING:
    from ecmem.agents.agent import Agent


class Entry(NamedTuple):
    agent: "str | type[Agent]"
    summary: str
    defaults: Mapping[str, Any] = MappingProxyType({})
    tuned: Mapping[str, Any] = MappingProxyType({})  # defaults that a stored config does not get


def _entry(path: str, summary: str, *tuned: Mapping[str, Any], **defaults: Any) -> Entry:
    return Entry(f"ecmem.agents.{path}", summary, defaults, dict(ChainMap(*map(dict, tuned))))


# A config class keeps the defaults of format version 1, and a new setting's default there is the
# value that changes nothing. Better defaults go here, so that stored runs go on as they were.
_CREDIT = {"redistribute": True}
_THEN = {"channels_first": False}  # the exception: a mended fault, which stored weights depend on


# fmt: off
BUILT_IN = {
    "em-td3": _entry("off_policy.td3:EpisodicTD3", "TD3 with episodic targets", _CREDIT),
    "em-ddpg": _entry("off_policy.ddpg:EpisodicDDPG", "DDPG with episodic targets", _CREDIT),
    "em-sac": _entry("off_policy.sac:EpisodicSAC", "SAC with episodic targets", _CREDIT),
    "em-dqn": _entry("off_policy.dqn:EpisodicDQN", "DQN with episodic targets", _CREDIT),
    "gem": _entry("off_policy.gem:GEM", "Generalizable episodic memory"),
    "mfec": _entry("mfec:MFEC", "Model-free episodic control"),
    "emac": _entry("off_policy.emac:EMAC", "Episodic memory actor-critic"),
    "vem": _entry("offline.vem:VEM", "Offline: expectile values with memory sweeps"),
    "td3": _entry("off_policy.td3:TD3", "Twin delayed DDPG"),
    "ddpg": _entry("off_policy.ddpg:DDPG", "Deep deterministic policy gradient"),
    "noisy-td3": _entry("off_policy.noisy_td3:NoisyTD3", "TD3 that explores by noisy layers"),
    "sac": _entry("off_policy.sac:SAC", "Soft actor-critic"),
    "dqn": _entry("off_policy.dqn:DQN", "Deep Q-network, and its later forms"),
    "vac": _entry("on_policy.vac:VAC", "Vanilla actor-critic"),
    "ppo": _entry("on_policy.ppo:PPO", "Proximal policy optimization"),
    "impala": _entry("on_policy.impala:IMPALA", "Actor-critic with V-trace, on workers"),
    "rs-mpc": _entry("planning.rs_mpc:RandomShooting", "Random shooting through a learnt model"),
    "me-trpo": _entry("planning.me_trpo:METRPO", "TRPO inside an ensemble of models"),
    "bc": _entry("offline.bc:BC", "Offline: behaviour cloning"),
    "vae-bc": _entry("offline.vae_bc:VAEBC", "Offline: cloning by a conditional VAE"),
    "bcq": _entry("offline.bcq:BCQ", "Offline: batch-constrained Q-learning"),
    "bear": _entry("offline.bear:BEAR", "Offline: Q-learning within the data's support"),
    "brac": _entry("offline.brac:BRAC", "Offline: behaviour-regularized actor-critic"),
    "gail": _entry("imitation.gail:GAIL", "Imitation: a discriminator's reward"),
    "airl": _entry("imitation.airl:AIRL", "Imitation: adversarial inverse RL"),
    "sqil": _entry("imitation.sqil:SQIL", "Imitation: a reward of 1 for demonstrations"),
    "dqfd": _entry("imitation.dqfd:DQfD", "DQN from demonstrations", {"td_weight": 2.0}),
    "ddpgfd": _entry("imitation.ddpgfd:DDPGfD", "DDPG from demonstrations"),
    "apex-dqn": _entry("off_policy.apex:ApeX", "Ape-X over DQN, on workers", base="dqn"),
    "apex-td3": _entry("off_policy.apex:ApeX", "Ape-X over TD3, on workers", base="td3"),
}
# fmt: on
_registered: dict[str, Entry] = {}


def entries() -> dict[str, Entry]:
    return BUILT_IN | _registered


def default_agent(action_space: Any) -> str:
    from gymnasium.spaces import Discrete

    return "em-dqn" if isinstance(action_space, Discrete) else "em-td3"


def register_agent(
    name: str, agent: "str | type[Agent]", *, summary: str = "", **defaults: Any
) -> None:
    """Let `name` stand for a subclass of `Agent`, or for another agent with other defaults.

    `target_rule` may be a function here, as for `register_rule`:

        register_agent("my-td3", "em-td3", target_rule=my_rule)
    """
    from ecmem.returns.rules import register_rule

    if not isinstance(name, str) or not name or ":" in name or name in BUILT_IN:
        raise InputError(f"{name!r} is taken, or is no name for an agent; choose another")
    check_settings(name, resolve(agent, defaults)[0], defaults)
    kind, inherited, tuned = _looked_up(agent)
    if callable(defaults.get("target_rule")):
        register_rule(name, defaults["target_rule"])
        defaults["target_rule"] = name
    summary = summary or f"based on {kind.__name__}"
    _registered[name] = Entry(kind, summary, inherited | defaults, tuned)


def make_agent(
    name: str, observation_space: Any, action_space: Any, *, seed: int = 0, **settings: Any
) -> "Agent":
    """An agent for a loop of your own: call `act`, `observe` and `update` at every step."""
    from ecmem.memory.spaces import as_gymnasium

    kind, defaults = resolve(name, settings, as_gymnasium(action_space))
    check_settings(name, kind, settings, ("frame_stack",))
    settings.pop("format_version", None)
    return kind(observation_space, action_space, seed=seed, **(defaults | settings))


def resolve(
    agent: "str | type[Agent]", settings: Mapping[str, Any] | None = None, action_space: Any = None
) -> tuple["type[Agent]", dict[str, Any]]:
    """The class and the defaults that a name, a "module:Class" or a class stands for.

    An overlay is mixed into the `base` that the settings name, or that suits the action space.
    Settings that state a `format_version` were stored, and get the defaults of that version.
    """
    settings = dict(settings or {})
    kind: Any
    kind, defaults, tuned = _looked_up(agent)
    if hasattr(kind, "over"):
        name = (defaults | settings).get("base") or kind.default_base(action_space)
        base, inherited, tuned = _looked_up(name)
        if hasattr(base, "over") or not kind.suits(base):
            raise InputError(f"{agent} cannot have the base {name!r}; use {kind.BASES}")
        kind, defaults = kind.over(base), inherited | kind.defaults_over(base) | defaults
        defaults["base"] = name
    if "format_version" not in settings:
        return kind, tuned | defaults
    return kind, {k: v for k, v in _THEN.items() if k in kind.setting_names()} | defaults


def _looked_up(agent: "str | type[Agent]") -> tuple["type[Agent]", dict[str, Any], dict[str, Any]]:
    from ecmem.agents.agent import Agent

    entry = entries().get(agent, Entry(agent, "")) if isinstance(agent, str) else Entry(agent, "")
    kind = entry.agent
    if isinstance(kind, str):
        if ":" not in kind:
            raise InputError(f"unknown agent {kind!r}; {hint(kind, entries())}")
        kind = locate(kind, "agent")
    if not (isinstance(kind, type) and issubclass(kind, Agent)):
        raise InputError(f"{agent!r:.80} is not a subclass of ecmem.Agent")
    return kind, dict(entry.defaults), dict(entry.tuned)


def check_settings(
    name: str, kind: "type[Agent]", settings: Mapping[str, Any], others: tuple[str, ...] = ()
) -> None:
    """Refuse a setting that is neither the agent's nor among `others`, and say whose it is."""
    known = [*kind.setting_names(), *others]
    for key in settings:
        if key not in known and key != "format_version":
            owners = [other for other in BUILT_IN if key in resolve(other)[0].setting_names()]
            owners.sort(key=lambda other: other not in name and name not in other)  # its twin first
            some = ", ".join(owners[:5]) + " and others" * (len(owners) > 5)
            way_out = f"it belongs to {some}" if owners else hint(key, known)
            raise InputError(f"{name} has no setting {key!r}; {way_out}")
