"""The names that the manual shows, with their arguments and defaults."""

import contextlib
import enum
import importlib
import inspect
import io
import pkgutil
import re
import runpy
import sys
from pathlib import Path
from unittest import mock

import gymnasium as gym

from tests.helpers import ROOT

REFERENCE = ROOT / "docs/api.rst"
SIGNATURES = Path(__file__).with_name("signatures.json")
# The reference also says that these offer names which it renders elsewhere, or only lists.
MODULES = ["gym_specs", "gym_specs.sb3", "gym_specs.wrappers"]
# A name, "()" if its constructor is hidden, and the options. Only the second pass of CI has d3rlpy.
ENTRY = re.compile(r"^\.\. auto\w+:: (?!gym_specs\.d3rlpy)([\w.]+)(\(\))?\n((?:   :.*\n)*)", re.M)
# In the place of parameters, where only the name is promised.
EXISTS = "exists"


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
        return EXISTS
    return [
        f"{p.kind.name} {p.name}" + ("" if p.default is p.empty else f"={p.default!r}")
        for p in inspect.signature(thing).parameters.values()
        if not p.name.startswith("_")
    ]


def _members(kind, options):
    """The members that these options of ``autoclass`` render."""
    names = []
    for listed in re.findall(r":(?:special-)?members:(.*)", options):
        own = (name for name in vars(kind) if not name.startswith("_"))
        names += re.findall(r"\w+", listed) or [n for n in own if _is_rendered(kind, n)]
    return names


def _is_rendered(kind, name):
    member = getattr(kind, name)
    is_code = callable(member) or inspect.isdatadescriptor(member)
    return isinstance(member, enum.Enum) or (is_code and bool(inspect.getdoc(member)))


def signatures():
    """Each name and member that the reference shows, by its dotted name."""
    found = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            found[f"{module.__name__}.{name}"] = describe(getattr(module, name))
    for name, hides_constructor, options in ENTRY.findall(REFERENCE.read_text(encoding="utf-8")):
        thing = pkgutil.resolve_name(name)
        found[name] = EXISTS if hides_constructor else describe(thing)
        for member in _members(thing, options):
            found[f"{name}.{member}"] = describe(getattr(thing, member))
    return dict(sorted(found.items()))


def still_accepts(new, old):
    """Whether ``new`` is ``old`` with, at most, optional parameters that move no old one."""
    if old == EXISTS:
        return True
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
