"""Holding JSON values to the types that describe them."""

from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict


def assert_of_type(value, hint, where, met):
    """Fail unless the value is of this type. `met` collects the TypedDicts that occurred."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        if value is None or value in _literals(hint):
            assert value is not None or NoneType in arguments, where
        else:
            (wanted,) = (one for one in arguments if one is not NoneType and _could_be(value, one))
            assert_of_type(value, wanted, where, met)
    elif is_typeddict(hint):
        hints = get_type_hints(hint)
        assert hint.__required_keys__ <= value.keys() <= hints.keys(), where
        met.add(hint)
        for key, inner in value.items():
            assert_of_type(inner, hints[key], f"{where}.{key}", met)
    elif origin is Literal:
        assert value in arguments, where
    elif origin is list:
        assert type(value) is list, where
        for item in value:
            assert_of_type(item, arguments[0], f"{where}[]", met)
    elif origin is dict:
        for key, item in value.items():
            assert_of_type(key, arguments[0], where, met)
            assert_of_type(item, arguments[1], f"{where}.{key}", met)
    else:
        assert _could_be(value, hint), f"{where} is {value!r}"


def _literals(union):
    return [
        value for one in get_args(union) if get_origin(one) is Literal for value in get_args(one)
    ]


def _could_be(value, hint):
    if hint in (Any, object):
        return True
    kind = dict if is_typeddict(hint) else get_origin(hint) or hint
    return type(value) is kind or (kind is float and type(value) is int)
