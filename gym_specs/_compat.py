"""The old names by which users' pickles and saved models know our classes and functions.

An entry stays for good. Where the attributes of a class have changed, its ``__setstate__`` upgrades
them.
"""

from __future__ import annotations

import pkgutil
import sys
from types import ModuleType

# Each module that has moved, and where it is today. All names follow "gym_specs.".
MOVED = {
    "pipeline.actions._segments": "_host._segments",
    "preprocessing._text": "pipeline._text",
    "sb3._action_head": "nn._actions._layout",
    "sb3._adapt": "wrappers._adapt._environment",
    "sb3._distribution": "nn._actions._distribution",
    "sb3._encoders": "nn._networks._leaf_encoders",
    "sb3._extractor": "sb3._policies._extractor",
    "sb3._factories": "nn._networks._factories",
    "sb3._factorized_dqn": "sb3._policies._factorized_dqn",
    "sb3._inputs": "nn._inputs._leaf",
    "sb3._padded_encoders": "nn._networks._padded_encoders",
    "sb3._padded_inputs": "nn._inputs._padded",
    "sb3._policy_kwargs": "sb3._policies._policy_kwargs",
    "sb3._scaling": "sb3._policies._scaler",
    "sb3._selector": "nn._actions._selector",
    "sb3._spec_policy": "sb3._policies._spec_policy",
    "sb3._subtrees": "nn._networks._rows",
    "scalers._actions": "scalers._applying._actions",
    "scalers._buffers": "scalers._statistics._buffers",
    "scalers._datasets": "scalers._sources._datasets",
    "scalers._elements": "scalers._kinds._elements",
    "scalers._fitted": "scalers._kinds._fitted",
    "scalers._formula": "scalers._statistics._formula",
    "scalers._lerobot": "scalers._formats._lerobot",
    "scalers._nested": "scalers._kinds._nested",
    "scalers._ranges": "scalers._kinds._ranges",
    "scalers._settings": "scalers._statistics._settings",
    "scalers._sketch": "scalers._statistics._sketch",
    "scalers._standard": "scalers._kinds._standard",
    "scalers._state": "scalers._statistics._state",
    "scalers._stateless": "scalers._kinds._stateless",
    "scalers._statistics": "scalers._statistics._owner",
    "scalers._step": "scalers._applying._steps",
    "scalers._stream": "scalers._applying._observations",
    "scalers._summaries": "scalers._statistics._summaries",
    "scalers._writes": "scalers._statistics._watch",
}

# The names that their module no longer has, and what a pickle gets for each.
RENAMED = {
    "pipeline._routes:Move": "_compat:Retired",
    "sb3._action_head:ActionHead": "nn._actions._layout:ActionLayout",
    "sb3._distribution:SpecDistribution": "sb3._policies._spec_policy:SpecDistribution",
    "sb3._extractor:Selection": "nn._actions._selector:Selection",
    "scalers._statistics:Extremes": "scalers._statistics._summaries:Extremes",
    "scalers._statistics:Moments": "scalers._statistics._summaries:Moments",
    "wrappers._flatten_action:Packing": "_compat:Retired",
    "wrappers._leaves:_arrange": "_compat:Retired",
    "wrappers._leaves:_as_ids": "_compat:Retired",
    "wrappers._leaves:_as_vector": "_compat:Retired",
    "wrappers._leaves:_from_start": "_compat:Retired",
    "wrappers._leaves:_from_zero": "_compat:Retired",
    "wrappers._leaves:_put_back": "_compat:Retired",
    "wrappers._leaves:_refuse_text_goal": "_compat:Retired",
}


class Retired:
    """Stands for a class or a function that is gone, where nothing uses what a pickle holds."""

    def __init__(self, *fields: object) -> None:
        pass


def restore_old_names(package: str) -> None:
    """Make the old names inside a package importable. Its ``__init__`` calls this last."""
    prefix = package.removeprefix("gym_specs.") + "."
    for old, new in MOVED.items():
        if old.startswith(prefix):
            members = vars(pkgutil.resolve_name(f"gym_specs.{new}:"))
            for name, member in members.items():
                if not name.startswith("__"):
                    vars(_module(old)).setdefault(name, member)
    for old, new in RENAMED.items():
        if old.startswith(prefix):
            module, name = old.split(":")
            setattr(_module(module), name, pkgutil.resolve_name(f"gym_specs.{new}"))


def _module(name: str) -> ModuleType:
    """The module of an old name, which is new and empty unless the name is still in use."""
    return sys.modules.setdefault(f"gym_specs.{name}", ModuleType(f"gym_specs.{name}"))
