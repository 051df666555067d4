"""What each action costs, taken from the rewards of the steps that took it."""

from collections.abc import Mapping

import numpy as np
from gymnasium import spaces

from ecmem.core.errors import InputError, hint
from ecmem.core.settings import convert
from ecmem.memory.copying import join_memories
from ecmem.memory.episodic import EpisodicMemory
from ecmem.tables.actions import Choices
from ecmem.tables.rewards import COST
from ecmem.tables.schema import Schema


def checked_costs(costs: object) -> dict[str, float]:
    """The setting `action_costs`, with texts for its labels, as JSON has them."""
    return {
        str(label): convert(f"the cost of {label}", cost, float)
        for label, cost in convert("action_costs", costs, dict).items()
    }


def with_costs(memory: EpisodicMemory, costs: Mapping[str, float]) -> EpisodicMemory:
    """A copy of the memory whose rewards are less the `costs`, or with none the memory itself.

    The costs go by the log's own labels of its actions, or else by their numbers.
    """
    if not costs:
        return memory
    choices = _choices_of(memory)
    places = choices.places_of(list(costs))
    unknown = [label for label, place in zip(costs, places, strict=True) if place < 0]
    if unknown:
        way_out = hint(unknown[0], map(str, choices.labels))
        raise InputError(f"action_costs names {unknown[0]!r}, which is no action; {way_out}")
    cost_of = np.zeros(len(choices.labels))
    cost_of[places] = list(costs.values())

    charged = join_memories([memory], columns=memory.columns | {COST: (np.float32, ())})
    charged.metadata = dict(memory.metadata)
    store = charged.graph.store
    paid = cost_of[store.live("action") - choices.start]
    changed = {"reward": store.live("reward") - paid, COST: store.live(COST) + paid}
    charged.update(store.ids(np.arange(len(charged))), **changed)
    return charged


def _choices_of(memory: EpisodicMemory) -> Choices:
    schema = Schema.of(memory)
    if schema and isinstance(schema.actions, Choices):
        return schema.actions
    space = memory.action_space
    if not isinstance(space, spaces.Discrete):
        raise InputError(
            "action_costs needs actions that are choices; for amounts, put each row's cost in a "
            "column, and name that as cost"
        )
    return Choices.of("action", range(int(space.start), int(space.start + space.n)))
