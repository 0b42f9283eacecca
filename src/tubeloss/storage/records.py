"""Fitted state as plain data, and back again with every field checked.

Plain data is numbers, text, arrays, lists, tuples, dicts and records. A record is a
``SimpleNamespace`` with the fields of a `stored` dataclass, and that class's ``tag``.
"""

import types
import typing
from collections.abc import Callable
from dataclasses import fields
from functools import cache
from types import SimpleNamespace
from typing import Any, Literal, TypeVar

import numpy as np

from tubeloss.maths.checks import Floats, Ints, Mask

_CLASSES: dict[str, type] = {}
_TAGS: dict[type, str] = {}
_ARRAY_KINDS: dict[Any, str] = {Floats: "f", Ints: "iu", Mask: "b"}

Class = TypeVar("Class", bound=type)


def stored(tag: str) -> Callable[[Class], Class]:
    """Let a dataclass be saved under ``tag``. If it has a ``check`` method, opening calls that."""

    def register(cls: Class) -> Class:
        _CLASSES[tag], _TAGS[cls] = cls, tag
        return cls

    return register


def require(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"{what} is not valid")


def map_children(convert: Callable[[Any], Any], value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(convert, value))
    return {key: convert(item) for key, item in value.items()} if type(value) is dict else value


def to_plain(value: Any) -> Any:
    """Objects of other libraries, such as a user's estimator, stay as they are."""
    if type(value) not in _TAGS:
        return map_children(to_plain, value)
    content = {field.name: to_plain(getattr(value, field.name)) for field in fields(value)}
    return SimpleNamespace(tag=_TAGS[type(value)], **content)


def from_plain(value: Any) -> Any:
    if not isinstance(value, SimpleNamespace):
        return map_children(from_plain, value)
    content = from_plain(vars(value))
    cls = _CLASSES[content.pop("tag")]
    for name, hint in _field_types(cls).items():
        require(_has_type(content[name], hint), f"the {name} of a {value.tag}")
    built = cls(**content)
    if hasattr(built, "check"):
        built.check()
    return built


@cache
def _field_types(cls: Any) -> dict[str, Any]:
    return {field.name: typing.get_type_hints(cls)[field.name] for field in fields(cls)}


def _has_type(value: Any, hint: Any) -> bool:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if hint in _ARRAY_KINDS:
        return isinstance(value, np.ndarray) and value.dtype.kind in _ARRAY_KINDS[hint]
    if origin in (types.UnionType, typing.Union):
        return any(_has_type(value, part) for part in parts)
    if origin is Literal:
        return value in parts
    if origin is not None:
        items = value.values() if isinstance(value, dict) else value
        return isinstance(value, origin) and all(
            _has_type(item, parts[origin is dict]) for item in items
        )
    if hint is Any or typing.Protocol in hint.__bases__:
        return True  # The trial prediction at opening tells whether it works.
    return isinstance(
        value,
        {float: int | float | np.number, int: int | np.integer, bool: bool | np.bool_}.get(
            hint, hint
        ),
    )
