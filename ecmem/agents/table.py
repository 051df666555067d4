"""The agents by name. Reading the table imports none of them."""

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


_OFF = "ecmem.agents.off_policy"
BUILT_IN = {
    "em-td3": Entry(f"{_OFF}.td3:EpisodicTD3", "TD3 with episodic targets, swept by windows"),
    "em-ddpg": Entry(f"{_OFF}.ddpg:EpisodicDDPG", "DDPG with episodic targets, swept by windows"),
    "em-dqn": Entry(f"{_OFF}.dqn:EpisodicDQN", "DQN with episodic targets, swept by windows"),
    "gem": Entry(f"{_OFF}.gem:GEM", "Generalizable episodic memory (Hu et al., 2021)"),
    "mfec": Entry("ecmem.agents.mfec:MFEC", "Model-free episodic control (Blundell et al., 2016)"),
    "emac": Entry(
        f"{_OFF}.emac:EMAC", "Episodic memory actor-critic (Kuznetsov and Filchenkov, 2021)"
    ),
    "td3": Entry(f"{_OFF}.td3:TD3", "Twin delayed DDPG (Fujimoto et al., 2018)"),
    "ddpg": Entry(
        f"{_OFF}.ddpg:DDPG", "Deep deterministic policy gradient (Lillicrap et al., 2016)"
    ),
    "dqn": Entry(f"{_OFF}.dqn:DQN", "Deep Q-network (Mnih et al., 2015), and its later forms"),
}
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
    kind, inherited = resolve(agent)
    check_settings(name, kind, defaults)
    if callable(defaults.get("target_rule")):
        register_rule(name, defaults["target_rule"])
        defaults["target_rule"] = name
    _registered[name] = Entry(kind, summary or f"based on {kind.__name__}", inherited | defaults)


def make_agent(
    name: str, observation_space: Any, action_space: Any, *, seed: int = 0, **settings: Any
) -> "Agent":
    """An agent for a loop of your own: call `act`, `observe` and `update` at every step."""
    kind, defaults = resolve(name)
    check_settings(name, kind, settings, ("frame_stack",))
    return kind(observation_space, action_space, seed=seed, **(defaults | settings))


def resolve(agent: "str | type[Agent]") -> tuple["type[Agent]", dict[str, Any]]:
    """The class and the defaults that a name, a "module:Class" or a class stands for."""
    from ecmem.agents.agent import Agent

    entry = entries().get(agent, Entry(agent, "")) if isinstance(agent, str) else Entry(agent, "")
    kind = entry.agent
    if isinstance(kind, str):
        if ":" not in kind:
            raise InputError(f"unknown agent {kind!r}; {hint(kind, entries())}")
        kind = locate(kind, "agent")
    if not (isinstance(kind, type) and issubclass(kind, Agent)):
        raise InputError(f"{agent!r:.80} is not a subclass of ecmem.Agent")
    return kind, dict(entry.defaults)


def check_settings(
    name: str, kind: "type[Agent]", settings: Mapping[str, Any], others: tuple[str, ...] = ()
) -> None:
    """Refuse a setting that is neither the agent's nor among `others`, and say whose it is."""
    known = [*kind.setting_names(), *others]
    for key in settings:
        if key not in known:
            owners = [other for other in BUILT_IN if key in resolve(other)[0].setting_names()]
            way_out = f"it belongs to {', '.join(owners)}" if owners else hint(key, known)
            raise InputError(f"{name} has no setting {key!r}; {way_out}")
