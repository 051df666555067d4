"""The programs that XLA has compiled in this process, none of which TensorFlow ever frees.

Every agent traces its own functions. A trace takes its variables as arguments, so two that are
equal op for op are one program, and a search of many runs need not compile it again for each.

Each kernel of a program keeps three memory mappings. Linux kills a process that needs more
mappings or more RAM than it may have, so an error is raised while there is still room.
"""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from ecmem.core.errors import InputError
from ecmem.core.machine import usable_ram

Trace = Any  # a `ConcreteFunction`, which TensorFlow gives no type annotations
Program = Callable[..., Any]  # from tensors to a list or a dict of tensors

_MAPPING_LIMIT = Path("/proc/sys/vm/max_map_count")
# A new shape of the default agent takes some 500 mappings and 50 MB.
_MAPPINGS_FOR_AN_AGENT = 3000
_MAPPINGS_FOR_A_PROGRAM = 1000
_BYTES_FOR_AN_AGENT = 600 * 10**6
_BYTES_FOR_A_PROGRAM = 200 * 10**6
_MANY_PROGRAMS = 20  # with fewer, compiled code is not what has filled the RAM

_compiled: dict[bytes, Trace] = {}


def program_of(trace: Trace, recompile: bool = False) -> Program:
    """What runs the trace on its own variables, by the machine code of the first equal trace."""
    key = _digest(trace)
    if recompile or key not in _compiled:
        _require_room(_MAPPINGS_FOR_A_PROGRAM, _BYTES_FOR_A_PROGRAM)
        _compiled[key] = trace
    first = _compiled[key].inference_fn
    variables = trace.captured_inputs
    # To bind the inputs to the function's signature would take as long as a small update does.
    return lambda *inputs: first.call_preflattened([*inputs, *variables])


def require_room_for_an_agent() -> None:
    """Raise an error now, rather than in the middle of the agent's run."""
    _require_room(_MAPPINGS_FOR_AN_AGENT, _BYTES_FOR_AN_AGENT)


def _require_room(mappings: int, ram_bytes: int) -> None:
    if not _MAPPING_LIMIT.exists():  # it is not Linux
        return
    if _free_mappings() < mappings:
        lacking = "memory mappings (Linux's vm.max_map_count)"
    elif len(_compiled) >= _MANY_PROGRAMS and _free_ram() < ram_bytes:
        lacking = "RAM"
    else:
        return
    raise InputError(
        f"this process is running out of {lacking}: it holds {len(_compiled)} compiled programs, "
        "which TensorFlow never frees; go on in a new process, as ecmem.experiment does by itself"
    )


def _free_mappings() -> int:
    in_use = Path("/proc/self/maps").read_bytes().count(b"\n")
    return int(_MAPPING_LIMIT.read_text()) - in_use


def _free_ram() -> int:
    """In bytes, on the machine and within a container's limit."""
    own = psutil.Process().memory_info()
    not_from_files = own.rss - own.shared
    return min(psutil.virtual_memory().available, usable_ram() - not_from_files)


def _digest(trace: Trace) -> bytes:
    """A hash of the graph and its results, without TensorFlow's serial numbers in names."""
    graph = trace.graph.as_graph_def()
    bodies = {function.signature.name: str(function) for function in graph.library.function}
    graph.ClearField("library")

    texts = [f"{graph}{trace.inputs}{trace.outputs}{trace.structured_outputs}"]
    called: list[str] = []  # the loop bodies and branches, in the order of their first use
    for text in texts:  # the list grows by each function that is found
        for name in re.findall(r'name: "(\w+)"', text):
            if name in bodies and name not in called:
                called.append(name)
                texts.append(bodies[name])

    whole = "".join(texts)
    for name in sorted(called, key=len, reverse=True):  # one name may be part of another
        whole = whole.replace(name, f"function{called.index(name)}")
    # A custom gradient's name only guides differentiation, whose ops are in the graph by now.
    whole = re.sub(r'"CustomGradient-\d+"', '"CustomGradient"', whole)
    return hashlib.sha256(whole.encode()).digest()
