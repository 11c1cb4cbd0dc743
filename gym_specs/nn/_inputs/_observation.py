"""What a policy must know of its observation, as plain data, and the inputs that it reads from it.

In both, the leaves of a padded value count as one, as they did in the environment.
"""

from __future__ import annotations

from collections.abc import Mapping, Sized
from typing import Any, NamedTuple

from gymnasium import Space

from gym_specs import _tree
from gym_specs.convert import from_space
from gym_specs.convert._internal import labels_of, set_labels
from gym_specs.nn._inputs._leaf import Input, check_adapted
from gym_specs.nn._inputs._padded import PaddedInput
from gym_specs.pipeline import (
    CHANNELS_TO_FRONT,
    Route,
    Step,
    is_idle_flag,
    take_routes,
    with_route,
    without_route,
)
from gym_specs.pipeline.actions import ROW_NOTES, SELECTED_BY
from gym_specs.pipeline.padding import (
    Pad,
    PaddedValue,
    padded_values,
    unpadded_routes,
    unpadded_spec,
)
from gym_specs.specs import Spec, SpecMetadata
from gym_specs.specs._internal import SCALED, looks_like_image

# What a policy must know of one leaf, as plain data: SB3 may drop it from the space.
Description = Mapping[str, Any]
Feature = Input | PaddedInput
_IN_THE_POLICY = 'Scale in the policy, with policy_kwargs(env, scaler="auto")'


class Observation(NamedTuple):
    """An adapted observation, with a Sequence, a Graph or a OneOf for each padded value."""

    spec: Spec
    routes: dict[_tree.Path, Route]
    padded: dict[str, PaddedValue]

    @staticmethod
    def of(flat: Spec) -> Observation:
        """What the leaves of a flat spec have on record."""
        routes = take_routes(flat)
        padded = padded_values(flat, routes)
        for name, value in padded.items():
            check_parts(name, value, flat)
            meta = flat[value.rows_mask].meta if value.rows_mask else {}
            if SELECTED_BY in meta:
                marked = value.pad.spec.clone()
                marked.meta.update({key: meta[key] for key in ROW_NOTES if key in meta})
                padded[name] = value._replace(pad=value.pad.for_spec(marked))
        spec, routes = unpadded_spec(flat, padded), unpadded_routes(routes, padded)
        return Observation(spec, {path: routes[path] for path in spec.paths()}, padded)

    def describe(self) -> dict[str, Description]:
        """The descriptions of all leaves, by name."""
        descriptions: dict[str, Description] = {}
        for path, leaf in _tree.leaves(self.spec):
            name = _tree.text(path)
            description = {"shape": list(leaf.shape), **labels_of(leaf)}
            if name in self.padded:
                value = self.padded[name]
                description["padding"] = value.pad.for_spec(leaf).to_config()
                description["keys"] = [[list(inner), key] for inner, key in value.keys.items()]
            descriptions[name] = with_route(description, self.routes[path])
        return descriptions


def read_inputs(
    space: Space, descriptions: Mapping[str, Description] | None
) -> tuple[Spec, list[Feature], str | None]:
    """The spec of a model's observation space, its features, and the key of any idle flag.

    Without descriptions, SB3 is taken to have divided what it thinks are images.
    """
    flat = from_space(space)
    check_adapted(flat)
    if descriptions is None:
        spec, routes, padded = Observation.of(flat)
    else:
        padded = {name: _padded_value(d) for name, d in descriptions.items() if "padding" in d}
        _check_keys(flat, descriptions, padded)
        spec = unpadded_spec(flat, padded)

    def read(path: _tree.Path, leaf: Spec) -> Feature:
        name = _tree.text(path)
        if name in padded:
            return PaddedInput(name, padded[name], leaf.meta)
        if descriptions is None:
            return Input(path, leaf.clone(), routes[path], looks_like_image(leaf), False)
        return _described_input(path, leaf, descriptions[name])

    inputs = [read(path, leaf) for path, leaf in _tree.leaves(spec)]
    features = [leaf for leaf in inputs if SpecMetadata.MASK not in leaf.spec.metadata]
    require_features(features)
    # By name, since wrappers re-sort a Dict and the weights must keep their meaning.
    features.sort(key=lambda leaf: _tree.text(leaf.path))
    flags = (_tree.text(leaf.path) for leaf in inputs if is_idle_flag(leaf.spec.meta))
    return spec, features, next(flags, None)


def require_features(leaves: Sized) -> None:
    """Refuse an observation that has no leaves beside its masks."""
    if not leaves:
        raise ValueError(
            "The observation holds only a mask, which is no feature. Show another leaf, or tag a "
            'copy of the mask as "state".'
        )


def _padded_value(description: Description) -> PaddedValue:
    pad = Step.from_config(description["padding"])
    assert isinstance(pad, Pad)
    keys = {tuple(inner): key for inner, key in description["keys"]}
    return PaddedValue(pad, without_route(description)[1], keys)


def _check_keys(
    flat: Spec, descriptions: Mapping[str, Description], padded: Mapping[str, PaddedValue]
) -> None:
    names = [_tree.text(path) for path in flat.paths()]
    expected = [name for name in descriptions if name not in padded]
    expected += [key for value in padded.values() for key in value.keys.values()]
    if set(names) != set(expected):
        raise _other_environment(f"the keys {expected}", names)
    for value in padded.values():
        boxes = value.pad.boxes()
        for inner, key in value.keys.items():
            seen = _tree.get(flat, (key,))
            if seen.shape != boxes[inner].shape:
                with _tree.at((key,)):
                    raise _other_environment(f"the shape {boxes[inner]._shape}", seen._shape)


def _described_input(path: _tree.Path, seen: Spec, description: Description) -> Input:
    labels, route = without_route(description)
    shape, spec = tuple(description["shape"]), seen.clone()
    is_transposed = shape != seen.shape
    if is_transposed:
        if not looks_like_image(seen) or seen.shape != (shape[-1], *shape[:-1]):
            with _tree.at(path):
                raise _other_environment(f"the shape {shape}", tuple(seen.shape))
        spec = CHANNELS_TO_FRONT.input_spec(seen)
    set_labels(spec, labels)
    return Input(path, spec, route, is_divided=False, is_transposed=is_transposed)


def _other_environment(saw: str, sees: object) -> ValueError:
    return ValueError(
        f"policy_kwargs saw {saw}, and the model sees {sees}. "
        "Call policy_kwargs on the very environment that the model gets."
    )


def check_parts(name: str, value: PaddedValue, flat: Spec) -> None:
    """Refuse a padded value of which a later wrapper has changed or removed a part."""
    for inner, box in value.pad.boxes().items():
        if inner not in value.keys:
            if 0 in box._shape:  # adapt leaves it out.
                continue
            with _tree.at((name,) if name else ()):
                raise ValueError(
                    f"A wrapper has removed or replaced {_tree.text(inner)!r}, a part of this "
                    "padded value. Put that wrapper inside sb3.adapt."
                )
        seen = _tree.get(flat, (value.keys[inner],))
        is_same = (seen.shape, seen.dtype) == (box.shape, box.dtype)
        if not is_same or seen.meta.get(SCALED) != box.meta.get(SCALED):
            with _tree.at((value.keys[inner],)):
                raise ValueError(
                    "A wrapper has changed this padded leaf, with its padding. Put that wrapper "
                    f"inside sb3.adapt. {_IN_THE_POLICY}, or there with elements=True."
                )
