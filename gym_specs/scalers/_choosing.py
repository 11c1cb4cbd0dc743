"""Which scaler a spec gets."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Mapping
from reprlib import repr as brief

import numpy as np
import torch

from gym_specs import _config, _tree, specs
from gym_specs._arrays import FLOAT64
from gym_specs._host._masks import MASK_KEY
from gym_specs._tree import Key, Value, where
from gym_specs.convert import from_space
from gym_specs.convert._internal import is_stated
from gym_specs.pipeline.padding import PADDED
from gym_specs.scalers._base import ObservationScaler, leaf_scalers
from gym_specs.scalers._kinds._elements import (
    ElementScaler,
    GraphObservationScaler,
    OneOfObservationScaler,
    SequenceObservationScaler,
)
from gym_specs.scalers._kinds._nested import (
    CompoundScaler,
    DictObservationScaler,
    TupleObservationScaler,
)
from gym_specs.scalers._kinds._ranges import MinMaxObservationScaler
from gym_specs.scalers._kinds._stateless import (
    IdentityObservationScaler,
    PixelObservationScaler,
    changes_nothing,
)
from gym_specs.scalers._matching import Leaves, scaled_leaves, take_bounds
from gym_specs.scalers._registry import ScalerLike, as_scaler
from gym_specs.scalers._sources._datasets import Fingerprint
from gym_specs.specs import Spec, SpecMetadata
from gym_specs.specs._internal import (
    MEANINGS,
    NEVER_SCALED,
    Numeric,
    SpaceLike,
    as_tag,
    brightest,
    is_image,
    meaning_of,
    resolve,
    resolve_all,
    spec_parts,
    varies,
)

# Over a wider range, float32 results no longer tell a number from the next whole one.
_WIDEST_USEFUL_RANGE = 2**24


def scaler_for(
    space_or_spec: SpaceLike,
    state: str | None = None,
    *,
    clip: float | None = None,
    overrides: Mapping[Key, ScalerLike] | None = None,
    elements: bool | None = None,
) -> ObservationScaler:
    """A scaler for each leaf, by its meaning.

    PIXELS get a pixel scaler. Numbers whose bounds are at most 2**24 apart get min-max from those,
    other numbers a standard scaler that is not yet built, and the rest is left untouched.

    :param space_or_spec: what is to be scaled.
    :param state: the name of one type for all numbers that are not pixels.
    :param clip: bounds the results for those numbers, and for overrides that are names.
    :param overrides: for a path or a tag, a scaler, its name or its config. A path wins over a
        tag, and a longer path over a shorter. A scaler at its own path is used as it is; one that
        covers a tag or a container is copied for each Box.
    :param elements: whether to scale the elements of a Sequence, the nodes and edges of a Graph
        and the branches of a OneOf. By default they are left alone, with a warning.
    :returns: a scaler in the nesting of the space.
    :raises ValueError: for an unknown type, or an override whose statistics have another shape
        or that names padded numbers.
    :raises TypeError: for an override that does not suit its part of the space.
    :raises KeyError: for a path that the space lacks.

    >>> scaler_for(gym.make("CartPole-v1").observation_space)
    StandardObservationScaler(not built, eps=0.001)
    """
    spec = from_space(space_or_spec)
    chooser = _Chooser(spec, state, clip, overrides, elements)
    # A frame stack drops the tag of the mask, and keeps its name.
    mask = dict(_tree.leaves(spec)).get((MASK_KEY,))
    if isinstance(mask, Numeric) and not is_stated(mask) and (mask._high == 1).all():
        chooser.mask = (MASK_KEY,)
    return chooser.scaler()


class _Chooser:
    """The options of :func:`scaler_for`, and the paths that deserve a warning."""

    def __init__(
        self,
        spec: Spec,
        state: str | None,
        clip: float | None,
        overrides: Mapping[Key, ScalerLike] | None,
        elements: bool | None,
        trusts_bounds: bool = False,
    ) -> None:
        if state is not None:
            as_scaler({"type": state})  # An unknown name is an error even if no leaf would use it.
        self._spec, self._state, self._clip = spec, state, clip
        self._trusts_bounds = trusts_bounds
        # A leaf that gets no statistics, unless an override names its path.
        self.mask: _tree.Path | None = None
        self._elements = None if elements is None else _config.flag("elements", elements)
        self._overrides = _by_path_and_tag(spec, {} if overrides is None else overrides)
        self._left_alone: list[_tree.Path] = []
        self._padded: list[_tree.Path] = []
        self._too_wide: list[_tree.Path] = []

    def scaler(self) -> ObservationScaler:
        """The scaler of the whole spec."""
        scaler = self.choose(self._spec, (), None)
        leaves = scaled_leaves(scaler, self._spec)
        if padded := [path for path, (_, leaf) in leaves.items() if PADDED in leaf.meta]:
            raise ValueError(f"{_why_not_padded(padded)} Take them out of overrides.")
        self.report()
        take_bounds(leaves, only_finite=True)
        if self.mask is not None and self.mask not in self._overrides:
            scaler = spare_masks(scaler, [self.mask])
        if scaler._made_for is None:
            scaler._made_for = Fingerprint.if_distinctive(self._spec)
        return scaler

    def choose(
        self, spec: Spec, path: _tree.Path, inherited: ScalerLike | None, is_inside: bool = False
    ) -> ObservationScaler:
        """``inherited`` is the override of a container. ``is_inside`` marks parts of elements."""
        given, parts = self._overrides.get(path), spec_parts(spec)
        if given is not None and (parts is None or isinstance(as_scaler(given), CompoundScaler)):
            return self._from_override(given, spec)
        if parts is None:
            return self._choose_leaf(spec, path, inherited, is_inside)
        if varies(spec) and not is_inside:
            is_inside = True
            if not self._elements:
                inherited = None  # Only an override that names this value reaches into it.
        if given is not None:
            inherited = given
        members = {
            name: self.choose(part, (*path, name), inherited, is_inside)
            for name, part in parts.items()
        }
        return _join(spec, members)

    def _choose_leaf(
        self, leaf: Spec, path: _tree.Path, inherited: ScalerLike | None, is_inside: bool
    ) -> ObservationScaler:
        if not isinstance(leaf, Numeric) or "text" in leaf.metadata or "mask" in leaf.metadata:
            return IdentityObservationScaler()
        if meaning_of(leaf) in NEVER_SCALED:
            return IdentityObservationScaler()
        if PADDED in leaf.meta:
            if leaf.dtype is not torch.bool and leaf.meta[PADDED][-1] != "edge_links":
                self._padded.append(path)
            return IdentityObservationScaler()
        if inherited is not None:
            return self._from_override(copy.deepcopy(inherited), leaf)
        # ACTION comes beside another tag, and is the more specific.
        tags = sorted(leaf.metadata, key=lambda tag: tag is not SpecMetadata.ACTION)
        tagged = next((self._overrides[tag] for tag in tags if tag in self._overrides), None)
        is_flags = leaf.dtype is torch.bool and not is_image(leaf)
        if is_flags and self._state is None and tagged is None:
            return IdentityObservationScaler()
        if is_inside and not self._elements:
            self._left_alone.append(path)
            return IdentityObservationScaler()
        if tagged is not None:
            return self._from_override(copy.deepcopy(tagged), leaf)
        if is_image(leaf):
            return _pixel_scaler(leaf)
        if self._state is not None:
            return self._named(self._state, leaf)
        if leaf._unbounded_dimensions():
            return self._named("standard", leaf)
        if np.any(leaf._high.astype(FLOAT64) - leaf._low.astype(FLOAT64) > _WIDEST_USEFUL_RANGE):
            if not self._trusts_bounds:
                return self._named("standard", leaf)
            self._too_wide.append(path)
        return self._named("min_max", leaf)

    def _named(self, name: str, spec: Spec) -> ObservationScaler:
        takes_clip = self._clip is not None and name != "identity"
        params = {"clip": self._clip} if takes_clip else {}
        if name in ("standard", "symlog") and meaning_of(spec) is SpecMetadata.NULLABLE:
            name, params = "nullable", {**params, "symlog": name == "symlog"}
        return as_scaler({"type": name, "params": params})

    def _from_override(self, given: ScalerLike, spec: Spec) -> ObservationScaler:
        if given == "pixel" and is_image(spec):
            return _pixel_scaler(spec)
        return self._named(given, spec) if isinstance(given, str) else as_scaler(given)

    def report(self) -> None:
        """Ask about what is in doubt."""
        if self._padded and self._elements is not False:
            message = f"{_why_not_padded(self._padded)} Pass elements=False to leave them."
            if self._elements:
                raise ValueError(message)
            _config.warn(message)
        if self._left_alone and self._elements is None:
            _config.warn(
                f"The numbers{where(self._left_alone)} lie inside a Sequence, a Graph or a OneOf, "
                "and are not scaled. Pass elements=True to scale them, or elements=False to leave "
                "them."
            )
        if self._too_wide:
            _config.warn(
                f"The bounds{where(self._too_wide)} are more than {_WIDEST_USEFUL_RANGE:,} apart, "
                'and are taken as real here. If they are, name "min_max". If they stand for "no '
                'bound", give a fitted scaler.'
            )


def _why_not_padded(paths: list[_tree.Path]) -> str:
    return (
        f"The numbers{where(paths)} are padded, and cannot be scaled here, since the padding would "
        "count. Put ScaleObservation(env, elements=True) inside sb3.adapt, or scale in the policy."
    )


def _by_path_and_tag(
    spec: Spec, overrides: Mapping[Key, ScalerLike]
) -> dict[_tree.Path | SpecMetadata, ScalerLike]:
    if not isinstance(overrides, Mapping):
        raise TypeError(f"overrides must be {{path or tag: scaler}}, got {brief(overrides)}.")
    result: dict[_tree.Path | SpecMetadata, ScalerLike] = {}
    by_key = {}
    for key, given in overrides.items():
        with _tree.at((key,)):
            as_scaler(given)  # A bad one is an error even if no leaf would use it.
        if _is_tag(spec, key):
            result[as_tag(key)] = given
        else:
            by_key[key] = given
    result.update(zip(resolve_all(spec, by_key, spec_parts), by_key.values(), strict=True))
    return result


def _is_tag(spec: Spec, key: Key) -> bool:
    """A tag's name means the tag, unless it is a key. An element may well have one like "angle"."""
    if not (isinstance(key, str) and key.upper() in SpecMetadata.__members__):
        return isinstance(key, SpecMetadata)
    if as_tag(key) in NEVER_SCALED:  # Such a tag takes no scaler.
        return False
    if as_tag(key) not in MEANINGS:
        return _tree.find(spec, key) is None
    try:
        resolve(spec, key, spec_parts)
    except KeyError:
        return True
    return False


def _pixel_scaler(image: Numeric) -> PixelObservationScaler:
    dtype = None if brightest(image) == 1 else image._low.dtype.name
    return PixelObservationScaler(brightest(image), dtype=dtype)


def _join(spec: Spec, members: dict[Hashable, ObservationScaler]) -> ObservationScaler:
    """The scaler of a spec with parts, from those of its parts."""
    if isinstance(spec, specs.Tuple):
        return TupleObservationScaler(list(members.values()))
    if not varies(spec):
        return DictObservationScaler(members)
    leaves = (leaf for member in members.values() for leaf in leaf_scalers(member).values())
    if all(map(changes_nothing, leaves)):
        return IdentityObservationScaler()
    if isinstance(spec, specs.Sequence):
        return SequenceObservationScaler(*members.values(), stack=spec.stack)
    if isinstance(spec, specs.Graph):
        return GraphObservationScaler(members["nodes"], members.get("edges"))
    return OneOfObservationScaler(list(members.values()))


def nest_scalers(tree: Value) -> ObservationScaler:
    """The scaler of plain dicts and tuples of scalers."""
    if isinstance(tree, ObservationScaler):
        return tree
    members = _tree.each(nest_scalers, tree)
    if isinstance(tree, tuple):
        return TupleObservationScaler(members)
    return DictObservationScaler(members)


def scaler_from_option(
    option: ScalerLike, spec: Spec, elements: bool | None = None, trusts_bounds: bool = False
) -> ObservationScaler:
    """What ``scaler=`` means: "auto", the name of a type, plain data or a scaler.

    With ``trusts_bounds``, "auto" takes min-max from finite bounds however far apart they are.
    """
    if isinstance(option, str):
        state = None if option == "auto" else option
        return _Chooser(from_space(spec), state, None, None, elements, trusts_bounds).scaler()
    return as_scaler(option)


def spare_masks(scaler: ObservationScaler, masks: list[_tree.Path]) -> ObservationScaler:
    """An automatic scaler, without the leaves that would learn from an untagged action mask.

    Min-max from the bounds stays, as in saved models: it learns nothing, and keeps flags readable.
    """
    learners = {path for path, leaf in _tree.leaves(scaler) if path in masks and not leaf.built}
    if not learners:
        return scaler
    identity = IdentityObservationScaler
    return nest_scalers(_tree.build(lambda p, leaf: identity() if p in learners else leaf, scaler))


def refuse_scaled_masks(leaves: Leaves, masks: list[_tree.Path]) -> None:
    """Refuse a scaler after which an allowed option could read as forbidden, or the reverse."""
    for path, (scaler, spec) in leaves.items():
        if path in masks and not _keeps_flags(scaler, spec):
            raise ValueError(
                f"This scaler has an entry for the action mask{where([path])}, so an allowed "
                "option may read as forbidden. Make it with "
                f'overrides={{{_tree.text(path)!r}: "identity"}}. For a model that was trained '
                "with it, pass scaler.to_config()."
            )


def _keeps_flags(scaler: ObservationScaler, spec: Numeric) -> bool:
    if not isinstance(scaler, MinMaxObservationScaler):
        return False
    if not scaler.built:  # It will take the bounds.
        return True
    forbidden, allowed = scaler.transform_numpy(np.stack(spec._full_bounds()))
    return bool((forbidden <= 0).all() and (allowed > 0).all())


def require_elements(scaler: ObservationScaler, spec: Spec) -> None:
    """``elements=True`` cannot add anything to a scaler that was given whole."""
    has_elements = any(varies(leaf) for _, leaf in _tree.leaves(spec))
    if has_elements and not any(isinstance(s, ElementScaler) for _, s in _tree.leaves(scaler)):
        raise ValueError(
            "elements=True has no effect on a given scaler, and this one scales no elements. "
            "Make it with scaler_for(space, elements=True), or leave elements= out."
        )
