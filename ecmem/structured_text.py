"""YAML and JSON, read the way that people mean them."""

import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from ecmem.errors import InputError
from ecmem.files import read_text

MOST_BYTES, MOST_VALUES = 1 << 20, 1_000_000

_DIGITS = r"\d[\d_]*+"
_SCALARS = {
    "null": r"~|null|Null|NULL|None|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": rf"[-+]?{_DIGITS}",
    "float": rf"[-+]?(({_DIGITS}\.?[\d_]*+|\.{_DIGITS})([eE][-+]?\d+)?|\.inf|\.nan)",
    "merge": r"<<",
}


class TypedInt(int):
    """A number that remembers how it was typed, where that is not how it prints."""

    text: str


class TypedFloat(float):
    text: str


def as_typed(value: Any) -> str:
    return value.text if isinstance(value, TypedInt | TypedFloat) else str(value)


def _remembering(number: int | float, text: str) -> int | float:
    if repr(number) == text:
        return number
    typed = TypedInt(number) if isinstance(number, int) else TypedFloat(number)
    typed.text = text
    return typed


class _Loader(yaml.SafeLoader):
    """As in YAML 1.2: `1e-3` is a number, `010` is ten, and `no`, `1:30` and dates are text."""

    yaml_implicit_resolvers = {
        None: [(f"tag:yaml.org,2002:{tag}", re.compile(f"({p})$")) for tag, p in _SCALARS.items()]
    }
    yaml_constructors = yaml.SafeLoader.yaml_constructors | {
        "tag:yaml.org,2002:int": lambda _, node: _remembering(
            int(node.value.replace("_", "")), node.value
        ),
        "tag:yaml.org,2002:float": lambda loader, node: _remembering(
            loader.construct_yaml_float(node), node.value
        ),
    }

    def construct_document(self, node: yaml.Node) -> Any:
        """Aliases of aliases let a few lines stand for more values than fit in RAM."""
        waiting, count = [node], 0
        while waiting:
            if isinstance(inner := waiting.pop(), yaml.CollectionNode):
                pairs = isinstance(inner, yaml.MappingNode)
                waiting += [x for pair in inner.value for x in pair] if pairs else inner.value
                count += len(inner.value)
            if count > MOST_VALUES:
                raise InputError(f"its aliases stand for more than {MOST_VALUES:,} values")
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        _unique([(key.value, None) for key, _ in node.value if isinstance(key, yaml.ScalarNode)])
        return super().construct_mapping(node, deep)


def parse(text: str) -> Any:
    try:
        try:
            return json.loads(
                text, object_pairs_hook=_unique, parse_float=lambda x: _remembering(float(x), x)
            )
        except json.JSONDecodeError:
            return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InputError(f"{line}{error.problem}") from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(" ".join(str(error).split())) from None


def read_mapping(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is over the limit of {MOST_BYTES:,} bytes for settings")
    text = read_text(path).replace("\N{NO-BREAK SPACE}", " ")
    try:
        contents = parse(text)
    except InputError as error:
        raise InputError(f"{path} is not valid YAML or JSON: {error}") from None
    if not isinstance(contents, dict | None):
        raise InputError(f"{path} must hold settings as `key: value`, not {contents!r:.60}")
    return {str(key): value for key, value in (contents or {}).items()}


def plain(value: Any) -> Any:
    """With builtin numbers in place of those that remember how they were typed."""
    return _mapped(value, lambda x: x.real if isinstance(x, TypedInt | TypedFloat) else x)


def finite(value: Any) -> Any:
    """With None in place of NaN and the infinities, which JSON lacks."""
    return _mapped(value, lambda x: None if isinstance(x, float) and not math.isfinite(x) else x)


def _mapped(value: Any, function: Callable[[Any], Any]) -> Any:
    if type(value) is dict:
        return {key: _mapped(item, function) for key, item in value.items()}
    if type(value) is list:
        return [_mapped(item, function) for item in value]
    return function(value)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise InputError(f"the key {key!r} stands twice; keep one")
        mapping[key] = value
    return mapping
