"""What earlier releases stored, brought to today's format as it is read.

Nothing else in the package knows of an earlier format. docs/formats.md says what differs.
"""

import importlib
import sys
from collections.abc import Mapping
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any

VERSION = 3

Stored = dict[str, Any]

# A config of version 1 may lack these. Each setting on the left shows that its agent has them.
_IMPLICIT: dict[str, Stored] = {
    "tau": {"policy_average": 0, "redistribute": False},
    "smoothing_noise": {"target_policy": True, "policy_smoothing": 0.0, "policy_critic": "first"}
    | {"scale_values": False, "gentle_warmup": False, "search": False}
    | {"policy_apart": False, "pessimism": 0.0},
    "overestimate_cost": {"policy_critic": "mean"},
    "dueling": {"action_gap": 0.0, "scale_values": False},
    "margin": {"td_weight": 1.0},
    "window": {"watkins": False, "watkins_floor": 0.0},
}

# The same for version 2, which had none of these settings.
_NEW_IN_VERSION_3: dict[str, Stored] = {
    "priority_beta": {"history": False, "policy_lag": False, "recent_steps": 0, "anneal_after": 0}
    | {"narrow_amounts": False, "find_deadline": False},
    "smoothing_noise": {"saturation_fades": False},
    "target_entropy": {"scale_values": False, "cap_values": False},
    "watkins_floor": {"cut_slips": False},
    "scale_values": {"drop_idle_inputs": False},
}

_STORAGE = ("store", "links", "stacks", "priorities", "index", "blocks", "trees")
_AGENTS = {
    "episodic": ("gem", "mfec", "nec", "emac"),
    "online": ("td3", "ddpg", "noisy_td3", "sac", "dqn", "vac", "ppo", "impala", "apex"),
    "offline": ("bc", "vae_bc", "bcq", "bear", "brac", "vem", "proposals"),
    "imitation": ("gail", "airl", "sqil", "dqfd", "ddpgfd", "demonstrations"),
    "model_based": ("me_trpo", "rs_mpc", "models"),
}

# Pickles of objects name modules, and so may a config's `agent`. These have moved.
_MOVED = {
    "spaces": "core",
    "spaces.fields": "core.fields",
    "memory.fields": "core.fields",
    "memory.formats": "formats",
    "memory.formats.native": "memory.saving",
    "memory.credit": "memory.redistribution.column",
    "memory.credit_fit": "credit.fit",
    "memory.explanation": "memory.redistribution.explanation",
    "memory.estimates": "logs.estimates",
    "memory.payments": "memory.storage.payments",
    "memory.shared": "memory.storage.shared",
    "returns.credit": "credit.segments",
    "returns.credit_model": "credit.model",
    "returns.lags": "credit.lags",
    "returns.step_features": "credit.features",
    "storage": "memory.storage",
    **{f"storage.{name}": f"memory.storage.{name}" for name in _STORAGE},
    **{f"memory.{name}": f"memory.storage.{name}" for name in _STORAGE},
    **{
        f"agents.{name}": f"agents.{family}.{name}"
        for family, names in _AGENTS.items()
        for name in names
    },
}


def config(stored: Mapping[str, Any]) -> Stored:
    """The settings of a stored run, with all that it left implicit written out."""
    version = stored.get("format_version", 1)
    settings = dict(stored)
    if version == 1:
        implicit: Stored = {"channels_first": False}
        for sign, values in _IMPLICIT.items():  # a later sign overrules an earlier one
            if sign in stored:
                implicit.update(values)
        settings = implicit | settings
    if version < 3:
        _mark_automatic(settings)
        for sign, values in _NEW_IN_VERSION_3.items():
            if sign in settings:
                settings = values | settings
    return given_config(settings | {"format_version": version})


def result(stored: Mapping[str, Any]) -> Stored:
    """The settings in a row of an experiment's results, which is kept and never trained further.

    One from before a setting existed does not clash with a plan that leaves it to the agent.
    """
    settings = config(stored)
    signs = _NEW_IN_VERSION_3.keys() & settings.keys()
    for sign in signs:
        for name in _NEW_IN_VERSION_3[sign].keys() - stored.keys():
            settings.pop(name, None)
    return settings


def _mark_automatic(settings: Stored) -> None:
    """The noise guard changed `blend` and `watkins`, whether they were given or were defaults.

    A value other than the default was certainly given, and stays. The default becomes "auto".
    """
    is_dqn = "dueling" in settings
    if "target_rule" in settings and settings.get("blend") == (0.7 if is_dqn else 0.5):
        settings["blend"] = "auto"
    if settings.get("watkins") is (is_dqn and not settings.get("noisy")):
        settings["watkins"] = "auto"


def given_config(settings: Mapping[str, Any]) -> Stored:
    """Settings for a new run, which may be a copy of a stored run's. Nothing is added to them."""
    settings = dict(settings)
    version = settings.pop("format_version", VERSION)
    if not settings.pop("channels_first", True) and settings.get("convolutions") is True:
        settings["convolutions"] = "channels-last"
    if version in (1, 2):
        _merge_settings(settings)
    return settings


def _merge_settings(settings: Stored) -> None:
    """`hindsight_share` is now the value of `hindsight`, and `floor` is part of `target_rule`."""
    if "hindsight_share" in settings:
        share = settings.pop("hindsight_share")
        settings["hindsight"] = share if settings.get("hindsight") else 0.0
    if "target_rule" in settings:
        floor = settings.pop("floor", False)
        if floor and settings["target_rule"] == "twin":
            settings["target_rule"] = "twin-floor"


def checkpoint(state: Stored) -> Stored:
    version = state["format_version"]
    if version == VERSION:
        return state
    # The schema of its log, if it had one, is in its memory alone.
    state = state | {"config": config(state.get("config", {})), "schema": None}
    if version > 1:
        return state
    agent = dict(state["agent"])
    if "tables" in agent:
        agent = {"learnt": None, "learnt_at": 0} | agent
    implicit: Stored = {
        "data_return": None,
        "logged": ({}, []),
        "compared_from": 0,
        "lives": 0,
        "preprocessing": None,
        "ledger": {},
        "held_out": None,
    }
    return implicit | state | {"agent": agent}


def learner(state: Stored) -> Stored:
    """A learner's `state_dict` or snapshot, which a program may also have stored by itself.

    Before version 3, its explorer, value scale and updater had no state of their own.
    """
    if "value_scale" in state:
        return state
    unit = state.get("unit") or {"size": 1.0, "followed": 1.0}
    migrated: Stored = {
        "updates_ahead": 0,
        "counters": {},
        "parts": {},
        "demonstrations": None,
        "exploration": {
            "warm_started": state.get("warm_started", False),
            "search": state.get("search", {}),
        },
        "value_scale": {"online": unit["size"], "target": unit["followed"]},
        "updater": {"critic_loss": state.get("critic_loss")},
    }
    ceiling = state.get("ceiling")
    if ceiling:
        migrated["value_bound"] = {
            "max_return": ceiling["height"],
            "excess_share": ceiling["passed"],
            "overestimated": ceiling["misled"],
        }
        migrated["noise_guard"] = {
            "overestimated": ceiling["misled"],
            "noisy_rewards": ceiling.get("noisy", False),
        }
    return migrated | state


def encoder(state: Stored) -> Stored:
    """An input that is mostly 0 was scaled like any other."""
    return {"nonzero": state["count"]} | state


def memory(contents: Stored) -> Stored:
    version = contents["format_version"]
    if version < 2:
        contents = _memory_of_version_1(contents)
    if version < 3 and contents["credit"]:
        contents = contents | {"credit": _credit_as_rivals(contents["credit"])}
    return contents | {"format_version": VERSION}


def _memory_of_version_1(contents: Stored) -> Stored:
    implicit: Stored = {"merge": None, "frame_stack": 1, "metadata": {}, "credit": None}
    contents = implicit | {"embedding": None} | contents
    if contents["embedding"]:
        contents["embedding"] = {"learnt": None} | contents["embedding"]
    if contents["credit"]:
        columns = contents["columns"]
        contents["credit"] = _credit(
            contents["credit"], contents["observation_space"], contents["action_space"]
        )
        contents["columns"] = columns | {"credit/closes": _closes(columns)}
    return contents | {"payments": None}


def schema(stored: Stored, names: Stored, observation_space: Any, action_space: Any) -> Stored:
    """A log's schema, from the `legend` and `names` in the metadata of a memory with those spaces.

    A legend held only the columns' roles and categories. It knew no value for an empty cell.
    """
    if "features" in stored:
        return stored
    roles = stored["columns"]
    categories = stored["categories"]
    features = []
    for name in [roles["obs"]] if isinstance(roles["obs"], str) else roles["obs"]:
        size = sum(each.startswith(f"{name}[") for each in names["obs"])
        shape = observation_space.shape if isinstance(roles["obs"], str) else [size][:size]
        if name in categories:
            features.append({"name": name, "labels": categories[name]})
        else:
            features.append({"name": name, "form": "list" if shape else "number", "shape": shape})

    actions = None
    columns = roles.get("action")
    if columns and hasattr(action_space, "n"):
        start = int(action_space.start)
        name = columns if isinstance(columns, str) else columns[0]
        numbers = list(range(start, start + int(action_space.n)))
        actions = {"name": name, "labels": categories.get(name, numbers), "start": start}
    elif columns:
        columns = [columns] if isinstance(columns, str) else columns
        actions = {"columns": columns, "shape": action_space.shape}
    return stored | {"features": features, "actions": actions, "day_first": None}


def _credit_as_rivals(state: Stored) -> Stored:
    """Credit of version 2, which had no rivals. Its model becomes the rivals that it amounts to."""
    added: Stored = {"prompt": False, "chosen": (), "standings": [], "tested": 0, "method": ""}
    if not state["model"]:
        return state | added
    model: Stored = {"averaged": False, "payments": None} | state["model"]
    bags = model.pop("bags")
    spread = None
    if bags:
        model["payments"] = {"terms": []} | bags
        spread = bags.get("spread", True)
    return state | added | {"model": model, "chosen": _rivals(bool(model["lag"]), spread)}


def _rivals(lagged: bool, spread: bool | None) -> tuple[str, ...]:
    """`spread` is that of the model of the payments, if there was one."""
    names = ["lags"] if lagged else []
    if spread is not None:
        names.append("sums" if spread else "actions")
    return tuple(names)


def _closes(columns: Stored) -> Any:
    """Any reward closed a bag."""
    return columns["terminated"] | columns["truncated"] | (columns["reward"] != 0)


def _credit(state: Stored, *spaces: Stored) -> Stored:
    """Its model was of bags alone, with kinds of feature that followed from the inputs' number."""
    import numpy as np
    from gymnasium.spaces import flatdim

    from ecmem.core.spaces import build

    reason = "it was fitted by an earlier release, which kept no reason"
    state = state | {
        "reason": reason,
        "noisy": False,
        "payments": 0,
        "changed": np.zeros(0, np.int64),
    }
    model = state["model"]
    if not model:
        return state
    features = model["features"]
    widths = [len(features[name]["read"]) for name in ("obs", "action")]
    if widths != [flatdim(build(space)) for space in spaces]:  # it passed over an image
        return state | {"model": None, "fitted_at": 0}
    inputs, actions = (int(features[name]["read"].sum()) for name in ("obs", "action"))
    kinds = ["constant", "middle", "change", "action", "action squared", "action hinges"]
    kinds += ["random", "ending"]
    if inputs <= 40:
        kinds += ["curved", "curved change", "state at the ending"]
    if inputs + actions <= 12:
        kinds.append("pairs")
    bags = {"weights": model["weights"], "ending": model["ending"]}
    others = {"prompt": None, "threshold": 0.0, "lag": None}
    return state | {"model": {"features": features | {"kinds": kinds}, "bags": bags} | others}


def memory_attributes(memory: Any, state: Stored) -> Stored:
    """Those of an `EpisodicMemory`, from a pickle of a subclass, which held its parts whole."""
    from ecmem.memory.graph import Graph
    from ecmem.memory.neighbours import Neighbours
    from ecmem.memory.storage.payments import Payments

    state = dict(state)
    if "graph" not in state:
        graph: Any = Graph.__new__(Graph)
        state["graph"] = graph
        kept = "gamma", "alpha", "merge", "frame_stack", "rng", "store", "links", "extras"
        names = {f"_{name}": name for name in kept}
        names |= {f"_{name}": f"{name}_fields" for name in ("obs", "next_obs", "action")}
        names |= {"_priorities": "known_priorities", "_open": "open_episodes"}
        names |= {name: name for name in ("_kept_obs", "_stale_from")}
        vars(graph).update({name: state.pop(old) for old, name in names.items()})
        vars(graph).update({name: state[name] for name in ("observation_space", "action_space")})
        state["neighbours"] = Neighbours(graph)
        state["neighbours"].embedding = state.pop("_embedding", None)
    graph = state["graph"]
    embedding = state["neighbours"].embedding
    implicit = {"credit": None, "evicts": not hasattr(memory, "minibatches"), "_leaps": None}
    vars(graph).update(implicit | vars(graph))
    if not hasattr(graph, "payments"):
        graph.payments = Payments(graph.store)
        if graph.credit:
            _renew_credit(graph)
    if graph.credit and graph.credit.finding.model and not graph.credit.finding.chosen:
        model = graph.credit.finding.model
        chosen = _rivals(bool(model.lag), model.payments.spread if model.payments else None)
        graph.credit.finding = graph.credit.finding._replace(chosen=chosen)
    if embedding:
        vars(embedding).setdefault("learnt", None)
    return state


def _renew_credit(graph: Any) -> None:
    from ecmem.core.spaces import describe

    old = vars(graph.credit)
    column = graph.store.columns["credit"]
    graph.credit = None
    state = {name: old[f"_{name}"] for name in ("fitted_at", "turn", "stale_from")}
    model = old["_model"] and {"features": old["_model"][0].state, **old["_model"][1]._asdict()}
    spaces = map(describe, (graph.observation_space, graph.action_space))
    graph.credited().load_state_dict(
        _credit_as_rivals(_credit(state | {"explained": old["explained"], "model": model}, *spaces))
    )
    graph.store.columns |= {"credit": column, "credit/closes": _closes(graph.store.columns)}


def keep_moved_modules() -> None:
    """Let `pickle` find them under their old names, which all lie below ecmem's own."""

    def member(home: str, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(importlib.import_module(f"ecmem.{home}"), name)

    for old, home in _MOVED.items():
        module = module_from_spec(ModuleSpec(f"ecmem.{old}", None, is_package=True))
        vars(module)["__getattr__"] = partial(member, home)
        sys.modules[module.__name__] = module
