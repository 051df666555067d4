"""Setting up a run that has data and no environment."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gymnasium.spaces import Box

from ecmem.agents.offline.regrets import RegretsConfig
from ecmem.agents.table import resolve
from ecmem.core.errors import DataWarning, InputError, warn
from ecmem.core.spaces import widest
from ecmem.logs.costs import with_costs
from ecmem.logs.data_alone import HELD_OUT, NoSimulator, missing_from
from ecmem.logs.stored import is_tabular
from ecmem.memory.copying import in_terms_of, join_memories
from ecmem.memory.episodic import EpisodicMemory
from ecmem.memory.loading import load_memory
from ecmem.runs.config import RunConfig
from ecmem.runs.run import Run
from ecmem.tables.schema import Schema
from ecmem.training import warm_starts
from ecmem.training.data import grown_schema, open_data

DEFAULT_AGENT = "regrets"

_UPDATES_OF_A_NETWORK = 20_000
_OF_THE_MACHINE = ("threads", "device")  # which only a network has any use for


class DataAlone(NamedTuple):
    """A stand-in `env`, the data's `parts`, any run to start from, and the complete `settings`."""

    env: NoSimulator
    parts: list[EpisodicMemory]
    init: Run | None
    settings: dict[str, Any]


def open_data_alone(settings: Mapping[str, Any], init: Run | None, trust: bool) -> DataAlone:
    """Read the data, as any earlier run's was read, and choose the agent if that is left open.

    The default learner takes in new categories and actions. A network keeps to the earlier run's,
    since its weights have room for no more.
    """
    section = RunConfig.pick(settings)
    _require_no_environment(section)
    if init is None and section.init:
        init = warm_starts.open_earlier(section.init, settings, trust)
    schema = init.schema if init else None
    if schema and may_outgrow_init(settings):
        schema = grown_schema(section, schema)
    settings = dict(settings)
    if init:
        settings.setdefault("action_costs", init.options.action_costs)
    costs = RunConfig.pick(settings).action_costs
    parts = [with_costs(part, costs) for part in open_data(section, schema)]
    if init and init.options.agent == DEFAULT_AGENT and may_outgrow_init(settings):
        parts[0] = _with_earlier_episodes(parts, init, costs)

    env = NoSimulator.like(parts[0])
    if isinstance(env.action_space, Box):
        each = [NoSimulator.like(part).action_space for part in parts]
        if init:
            each.append(init.agent.action_space)
        env.action_space = widest([x for x in each if x.shape == env.action_space.shape])
        if init and not may_outgrow_init(settings):
            env.action_space = init.agent.action_space
    return DataAlone(env, parts, init, _with_defaults(settings, env, init))


def may_outgrow_init(settings: Mapping[str, Any]) -> bool:
    """Whether the run may have inputs and actions that the one it starts from lacks."""
    return settings.get("agent", "auto") in ("auto", DEFAULT_AGENT)


def _with_earlier_episodes(
    parts: list[EpisodicMemory], init: Run, costs: dict[str, float]
) -> EpisodicMemory:
    """The first part, after those of the earlier run's episodes that no part holds.

    The default learner has no weights to go on from, so that is how it keeps what it knew.
    """
    first = parts[0]
    earlier = init.memory if len(init.memory) or not init.folder else load_memory(init.folder)
    missing = missing_from(in_terms_of(Schema.of(first), earlier), parts) if len(earlier) else None
    if missing is None:
        return first
    warn(
        f"the {len(missing.trajectories()):,} episodes of init that the data lacks are learnt from "
        "too; leave init out to forget them",
        DataWarning,
    )
    then = init.options.action_costs
    changes = {label: costs.get(label, 0) - then.get(label, 0) for label in {*costs, *then}}
    joined = join_memories([with_costs(missing, changes), first])
    joined.metadata = dict(first.metadata)
    return joined


def _require_no_environment(section: RunConfig) -> None:
    if not section.data:
        raise InputError("name an environment, such as Pendulum-v1, or give data to learn from")
    for name in ("wrappers", "env_kwargs", "reward_delay", "label_data", "episodes"):
        if getattr(section, name):
            raise InputError(f"{name} needs an environment; name one, or leave it out")
    if section.frame_stack > 1 or section.num_envs > 1:
        raise InputError(
            "frame_stack and num_envs need an environment; name one, or leave them out"
        )


def _with_defaults(settings: dict[str, Any], env: NoSimulator, init: Run | None) -> dict[str, Any]:
    """The default learner needs one update and no held-out episodes. A network needs both."""
    section = RunConfig.pick(settings)
    if section.agent == "auto" and not _needs_a_network(settings, env, init):
        settings = {name: value for name, value in settings.items() if name not in _OF_THE_MACHINE}
        settings["agent"] = DEFAULT_AGENT
    if settings.get("agent") == DEFAULT_AGENT:
        defaults: dict[str, Any] = {"held_out": 0.0, "steps": 1}
        if init and init.options.agent == DEFAULT_AGENT:
            defaults |= {name: init.config[name] for name in ("history", "extrapolate", "gamma")}
    else:
        defaults = {"held_out": HELD_OUT}
        if not section.minutes:
            defaults["steps"] = _UPDATES_OF_A_NETWORK
    return settings | {k: value for k, value in defaults.items() if settings.get(k) is None}


def _needs_a_network(settings: Mapping[str, Any], env: NoSimulator, init: Run | None) -> bool:
    """Whether the spaces call for `vem`, or the settings are its own, or `init` has its weights."""
    others = settings.keys() - {*RunConfig.names(), *RegretsConfig.names(), *_OF_THE_MACHINE}
    return (
        not is_tabular(env.observation_space, env.action_space)
        or any(name in resolve("vem").settings for name in others)
        or (init is not None and init.options.agent != DEFAULT_AGENT)
    )
