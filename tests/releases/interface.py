"""The public names, with their arguments and defaults."""

import contextlib
import enum
import importlib
import inspect
import io
import re
import runpy
import sys
from unittest import mock

import gymnasium as gym

MODULES = [
    "gym_specs",
    "gym_specs.agent",
    "gym_specs.convert",
    "gym_specs.discretize",
    "gym_specs.export",
    "gym_specs.nn",
    "gym_specs.preprocessing",
    "gym_specs.registration",
    "gym_specs.sb3",
    "gym_specs.scalers",
    "gym_specs.specs",
    "gym_specs.wrappers",
    "gym_specs.wrappers.vector",
]


def _is_ours(thing):
    return getattr(thing, "__module__", "").partition(".")[0] == "gym_specs"


def describe(thing):
    """A callable's parameters, each as "KIND name" or "KIND name=default"."""
    if isinstance(thing, enum.Enum):
        return f"member {thing.value}"
    if inspect.isclass(thing):
        # The constructors of object, Enum and nn.Module take whatever their version takes.
        return (
            describe(thing.__init__) if _is_ours(thing.__init__) else ["POSITIONAL_OR_KEYWORD self"]
        )
    if not callable(thing):
        return "attribute"
    return [
        f"{p.kind.name} {p.name}" + ("" if p.default is p.empty else f"={p.default!r}")
        for p in inspect.signature(thing).parameters.values()
    ]


def _members(kind):
    if issubclass(kind, enum.Enum):
        return list(kind.__members__)
    names = {name for base in kind.__mro__ if _is_ours(base) for name in vars(base)}
    return sorted(name for name in names if not name.startswith("_"))


def signatures():
    """Each public name and each member of a public class, by its ``"module:name"``."""
    found, seen = {}, set()
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            thing = getattr(module, name)
            found[f"{module.__name__}:{name}"] = describe(thing)
            if inspect.isclass(thing) and thing not in seen:
                seen.add(thing)
                for member in _members(thing):
                    found[f"{module.__name__}:{name}.{member}"] = describe(getattr(thing, member))
    return found


def still_accepts(new, old):
    """Whether ``new`` is ``old`` with, at most, optional parameters that move no old one."""
    if isinstance(old, str) or isinstance(new, str):
        return new == old
    added = [parameter for parameter in new if parameter not in old]
    by_position = [p for p in old if p.startswith(("POSITIONAL", "VAR_POSITIONAL"))]
    return (
        set(old) <= set(new)
        and new[: len(by_position)] == by_position
        and all("=" in parameter or parameter.startswith("VAR_") for parameter in added)
    )


def ids():
    return sorted(name for name in gym.registry if name.startswith("gym_specs/"))


def flags(command):
    """The options of one command of ``gym-specs``."""
    text = io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["gym-specs", command, "--help"]),
        contextlib.redirect_stdout(text),
        contextlib.suppress(SystemExit),
    ):
        runpy.run_module("gym_specs", run_name="__main__")
    return sorted(set(re.findall(r"--[a-z-]+", text.getvalue())))
