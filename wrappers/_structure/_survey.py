"""Following the structure of an observation through a stack of wrappers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium as gym

from gym_specs import _tree
from gym_specs.convert._internal import (
    AnyEnv,
    class_name,
    is_sb3,
    packing_of,
    single_action_space,
    spec_through_wrappers,
    visible_layers,
)
from gym_specs.pipeline.actions import MASK_KEY
from gym_specs.pipeline.padding import MASKS, PADDED
from gym_specs.specs import Spec
from gym_specs.specs._internal import SCALED, Numeric
from gym_specs.wrappers._leaves import EncodeText
from gym_specs.wrappers._pad_observation import PadObservation
from gym_specs.wrappers._structure._table import TABLE, Fate, Structure, known_name, structure_of

Leaves = dict[_tree.Path, Spec]


class Harm(NamedTuple):
    """Structure at a path that a wrapper does not leave readable."""

    wrapper: str
    structure: Structure
    fate: Fate
    path: _tree.Path


class Survey:
    """What the wrappers of an environment do to its structure, from the inside out.

    :param stated: what the user says that some leaves hold, in the place of their labels.
    :ivar structure: the leaves that a policy can still read as structure. A mask is among them
        even if a wrapper has dropped its tag.
    :ivar harms: all that went wrong on the way.
    """

    def __init__(self, env: AnyEnv, stated: Mapping[_tree.Path, Structure] | None = None) -> None:
        self._stated = dict(stated or {})
        self.structure: dict[_tree.Path, Structure] = {}
        self.harms: list[Harm] = []
        self._centred: set[_tree.Path] = set()
        *wrappers, base = visible_layers(env)
        self._leaves = _leaves_of(base)
        self._read_labels()
        if (MASK_KEY,) in self._leaves and _has_our_mask(base):
            self.structure[MASK_KEY,] = Structure.MASK
        if is_sb3(base, "SubprocVecEnv") and not (base.closed or base.waiting):
            self.harms += self._harms_in_workers(base)
        for wrapper in reversed(wrappers):
            self._pass(wrapper)

    @property
    def masks(self) -> list[_tree.Path]:
        """The leaves from which a policy reads what is allowed."""
        return [path for path, kind in self.structure.items() if kind is Structure.MASK]

    def _read_labels(self) -> None:
        for path, leaf in self._leaves.items():
            if structure := self._stated.get(path) or structure_of(leaf):
                self.structure[path] = structure

    def _pass(self, wrapper: Any) -> None:
        before, after = self._leaves, _leaves_of(wrapper)
        masks: dict[_tree.Path, Structure] = {}
        for path, structure in self.structure.items():
            fate = self._fate(wrapper, path, structure, before, after)
            if fate is Fate.CENTRED and path not in self._centred:
                self._centred.add(path)
            elif fate is not Fate.KEPT:
                self._stated.pop(path, None)
                self.harms.append(Harm(_name_of(wrapper), structure, fate, path))
                continue
            if structure is Structure.MASK and path in after:
                masks[path] = structure
        if known_name(wrapper) == "gymnasium.FilterObservation":  # What is gone needs no word.
            self.harms = [h for h in self.harms if h.path in after or h.structure is Structure.MASK]
        self._leaves, self.structure = after, masks
        self._read_labels()

    def _fate(
        self, wrapper: Any, path: _tree.Path, structure: Structure, before: Leaves, after: Leaves
    ) -> Fate:
        if name := known_name(wrapper):
            is_changed = _changes(wrapper, name, path, before, after)
            fate = TABLE[name].fate_of(structure) if is_changed else Fate.KEPT
            if name != "gymnasium.FrameStackObservation" or fate is Fate.BROKEN:
                return fate
            # It keeps the values and drops the tags, so what counts is whether anything else tells.
            is_ours = path == (MASK_KEY,) and _has_our_mask(wrapper)
            return Fate.KEPT if is_ours or path in self._stated else Fate.PLAIN
        # Of any other wrapper only the spaces tell. Ours move structure with its label.
        is_ours = class_name(type(wrapper)).startswith("gym_specs.")
        if path not in after:
            return (
                Fate.PLAIN
                if structure in (Structure.MASK, Structure.IDLE) and not is_ours
                else Fate.KEPT
            )
        if structure is Structure.MASK:
            return Fate.KEPT if _keeps_flags(before[path], after[path]) else Fate.PLAIN
        if after[path].meta.get(SCALED) and not before[path].meta.get(SCALED):
            return Fate.BROKEN
        is_known = is_ours or path in self._stated or structure_of(after[path])
        return Fate.KEPT if is_known else Fate.PLAIN

    def _harms_in_workers(self, base: Any) -> Iterator[Harm]:
        """Workers tell only their classes, so blame those for what was made and is gone."""

        def has(kind: type) -> bool:
            return any(base.env_is_wrapped(kind))

        made = {
            Structure.MASK: packing_of(base.action_space).get("masked", False),
            Structure.PADDING: has(PadObservation),
            Structure.TEXT: has(EncodeText),
        }
        gone = [kind for kind in made if made[kind] and kind not in self.structure.values()]
        flags = [path for path in self._leaves if _tree.text(path).rpartition("/")[2] in MASKS]
        for name, row in TABLE.items() if gone else ():
            package, _, short = name.partition(".")
            if (
                package == "gymnasium"
                and hasattr(gym.wrappers, short)
                and has(getattr(gym.wrappers, short))
            ):
                for structure in gone:
                    # Only a wrapper that keeps the keys leaves broken padding for a policy to see.
                    path = flags[0] if flags and structure is Structure.PADDING else ()
                    if row.fate_of(structure) is not Fate.KEPT:
                        yield Harm(short, structure, row.fate_of(structure), path)


def _leaves_of(layer: AnyEnv) -> Leaves:
    try:
        return dict(_tree.leaves(spec_through_wrappers(layer)))
    except (AttributeError, TypeError, ValueError):  # Only its wrappers may declare a real space.
        return {}


def _has_our_mask(layer: AnyEnv) -> bool:
    return packing_of(single_action_space(layer)).get("masked", False)


def _name_of(wrapper: object) -> str:
    name = known_name(wrapper)
    return type(wrapper).__name__ if name is None else name.partition(".")[2]


def _changes(wrapper: Any, name: str, path: _tree.Path, before: Leaves, after: Leaves) -> bool:
    """Whether a wrapper of the table does anything to the leaf at a path."""
    leaf = before[path]
    if name == "stable_baselines3.VecNormalize":
        return wrapper.norm_obs and (not path or path[0] in wrapper.norm_obs_keys)
    if name == "stable_baselines3.VecExtractDictObs":
        return path == (wrapper.key,) or PADDED not in leaf.meta
    if name == "gymnasium.TimeAwareObservation":
        return wrapper.flatten
    if name != "gymnasium.FilterObservation":
        return True
    if PADDED not in leaf.meta:
        return path not in after
    # To drop a whole padded value is no harm, but the parts that stay need all the others.
    value = _padded_value(path, leaf)
    lacks_a_part = any(_padded_value(p, before[p]) == value for p in before.keys() - after.keys())
    return path in after and lacks_a_part


def _padded_value(path: _tree.Path, leaf: Spec) -> str | None:
    """What the keys of all parts of a leaf's padded value begin with."""
    inner = leaf.meta.get(PADDED)
    return None if inner is None else _tree.text(path).removesuffix(_tree.text(inner))


def _keeps_flags(before: Spec, after: Spec) -> bool:
    """Whether a mask's bounds say that its flags are as they were, or stretched to -1 and 1."""
    if not (isinstance(before, Numeric) and isinstance(after, Numeric)):
        return True
    return bool(((after._low == 0) | (after._low == -1)).all() and (after._high == 1).all())
