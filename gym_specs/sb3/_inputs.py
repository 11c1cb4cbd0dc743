"""One leaf's way from what SB3 hands over to what its encoder takes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from gym_specs import _tree, specs
from gym_specs.convert import _tags, from_space
from gym_specs.sb3._encoders import is_text
from gym_specs.scalers import IdentityObservationScaler, ObservationScaler
from gym_specs.scalers._choosing import nest_scalers, scaled_leaves
from gym_specs.specs import Spec
from gym_specs.specs._categorical import CategoricalBase
from gym_specs.specs._containers import nest
from gym_specs.specs._images import (
    as_channels_first,
    brightest,
    channels_first,
    is_image,
    looks_like_image,
)
from gym_specs.wrappers._flatten_keys import SOURCE, is_flat
from gym_specs.wrappers._leaves import has_awkward_indices


def check_adapted(spec: Spec) -> None:
    leaves = [leaf for _, leaf in _tree.leaves(spec)]
    is_awkward = (leaf.dtype is None or has_awkward_indices(leaf) for leaf in leaves)
    if not is_flat(spec) or any(is_awkward):
        raise TypeError(f"SB3 cannot read this observation. Use sb3.adapt(env) first.\n{spec!r}")


def flat_path(spec: Spec, key: Any) -> _tree.Path:
    """Where a path of the environment's own nesting is in the adapted spec."""
    is_path = isinstance(key, (tuple, list)) and len(key) > 0
    return _tree.resolve(
        spec, _tree.text(tuple(key)) if is_path else str(key) if type(key) is int else key
    )


def describe(spec: Spec) -> dict[str, Any]:
    """What a policy must know of its leaves, as plain data: SB3 may drop it from the space."""
    leaves = _tree.leaves(spec)
    return {_tree.text(p): {"shape": list(s._shape), **_tags.labels_of(s)} for p, s in leaves}


# The key in ``meta`` for the number of frames that VecFrameStack has put side by side.
FRAMES_IN_WIDTH = "frames_in_width"


class Input:
    def __init__(self, path: _tree.Path, seen: Spec, description: Mapping[str, Any] | None) -> None:
        """Without a description, SB3 is taken to have divided what it thinks are images."""
        self.path, self.spec = path, seen.clone()
        self._is_divided = description is None and looks_like_image(seen)
        self._is_transposed = False
        if description is not None:
            shape = tuple(description["shape"])
            if shape != seen._shape:
                self._is_transposed = looks_like_image(seen) and seen._shape == (
                    shape[-1],
                    *shape[:-1],
                )
                if not self._is_transposed:
                    raise ValueError(
                        f"policy_kwargs saw the shape {shape}, and the model sees {seen._shape}. "
                        "Call policy_kwargs on the very environment that the model gets."
                    )
                self.spec = specs.Unbounded(shape, dtype=seen.dtype)
            _tags.set_labels(self.spec, description)
        self._source = self.spec.meta.get(SOURCE, {})
        self._is_image, self._is_text = is_image(self.spec), is_text(self.spec)
        self._brightest = brightest(self.spec) if self._is_image else 1.0  # type: ignore[arg-type]
        self._moves_channels = (
            self._is_image and self.spec.ndim > 2 and not channels_first(self.spec)
        )
        self._frames = 1 if self._moves_channels else self.spec.meta.get(FRAMES_IN_WIDTH, 1)
        self.encoded = self._encoded_spec()
        self.scaler: Any = None
        # What UpdateScalerCallback has collected since the statistics last changed.
        self.pending: Any = None

    def _encoded_spec(self) -> Spec:
        """What the adapter and the encoder take, without the batch axis."""
        spec = self.spec
        if self._is_image:
            channels, height, width = as_channels_first(spec)
            shape = (channels * self._frames, height, width // self._frames)
            image = specs.Unbounded(shape)._labelled_as(spec)
            image.meta["channels"] = "first"
            return image
        if isinstance(spec, CategoricalBase) and not isinstance(spec, specs.Binary):
            return spec.to_one_hot_spec().to(torch.float32)
        return spec.clone() if spec.ndim else spec.unsqueeze(0)

    def restore(self, x: Tensor) -> Tensor:
        """Undo SB3's transposition."""
        return x.movedim(1, -1) if self._is_transposed else x

    def as_in_environment(self, x: Tensor) -> Tensor:
        """Undo what ``adapt`` did to the axes, since that is the form that scalers know."""
        if self._source.get("scalar") and x.shape[1:] == (1,):
            return x[:, 0]
        if self._source.get("extra_axis") and x.shape[1] == 1:
            x = x[:, 0]
        return x.movedim(-3, -1) if self._source.get("channels_last") else x

    def source_spec(self) -> Spec:
        if not self._source or isinstance(self.spec, CategoricalBase):
            return self.spec
        shape = self.as_in_environment(torch.empty(()).expand(1, *self.spec.shape)).shape[1:]
        if self._source.get("scalar"):
            return self.spec.reshape(shape)
        if looks_like_image(self.spec) or self._source.get("extra_axis"):
            return specs.Unbounded(shape, dtype=self.spec.dtype)._labelled_as(self.spec)
        return self.spec

    def prepare(self, x: Tensor) -> Tensor:
        x = self.restore((x * 255).round() if self._is_divided else x)
        if self.scaler is not None and self.scaler.built:
            scaled = self.scaler(self.as_in_environment(x))
            if self._source.get("channels_last"):
                scaled = scaled.movedim(-1, -3)
            x = scaled.reshape(x.shape)
        elif self._brightest != 1:
            x = x / self._brightest
        if self._moves_channels:
            x = x.movedim(-1, -3)
        elif self._is_image and self._frames > 1:
            x = x.unflatten(-1, (self._frames, -1)).movedim(-2, 1)
        x = x.reshape(x.shape[0], *self.encoded._shape)
        return x.long() if self._is_text else x


def read_inputs(space: Any, descriptions: Mapping[str, Any] | None) -> tuple[Spec, list[Input]]:
    spec = from_space(space)
    check_adapted(spec)
    names = [_tree.text(path) for path in spec.paths()]
    if descriptions is not None and set(names) != set(descriptions):
        raise ValueError(
            f"policy_kwargs saw the keys {list(descriptions)}, and the model sees {names}. "
            "Call policy_kwargs on the very environment that the model gets."
        )

    def read(path: _tree.Path, leaf: Spec) -> Input:
        return Input(path, leaf, None if descriptions is None else descriptions[_tree.text(path)])

    inputs = [leaf for _, leaf in _tree.leaves(_tree.build(read, spec))]
    # By name, since wrappers re-sort a Dict and the weights must keep their meaning.
    return spec, sorted(inputs, key=lambda leaf: _tree.text(leaf.path))


def own_nesting(inputs: list[Input]) -> tuple[Spec, dict[_tree.Path, Input]]:
    """The spec that the environment had before ``adapt``, and each leaf's path in it."""
    by_path = {tuple(leaf._source.get("path", leaf.path)): leaf for leaf in inputs}

    def rebuild(paths: list[_tree.Path], depth: int) -> Any:
        if not paths:
            return specs.NonTensor()  # A position that was dropped.
        leaf = by_path[paths[0]]
        if len(paths[0]) == depth:
            return leaf.source_spec()
        groups: dict[Any, list[_tree.Path]] = {}
        for path in paths:
            groups.setdefault(path[depth], []).append(path)
        length = leaf._source.get("tuple_lengths", [None])[depth]
        if length is None:
            return {key: rebuild(group, depth + 1) for key, group in groups.items()}
        return tuple(rebuild(groups.get(position, []), depth + 1) for position in range(length))

    return nest(rebuild(list(by_path), 0)), by_path


def without_dropped(scaler: ObservationScaler, spec: Spec) -> ObservationScaler:
    """A scaler in the environment's own nesting, less the leaves that ``adapt`` has dropped."""
    sources = (leaf.meta.get(SOURCE, {}) for _, leaf in _tree.leaves(spec))
    dropped = {tuple(path) for source in sources for path in source.get("dropped", ())}

    def prune(node: Any, path: _tree.Path) -> Any:
        children = _tree.members(node)
        if path in dropped or children is None:
            return None if path in dropped else node
        kept = {key: prune(child, (*path, key)) for key, child in _tree.entries(children)}
        if path and not any(child is not None for child in kept.values()):
            return None
        if isinstance(children, tuple):
            return tuple(IdentityObservationScaler() if c is None else c for c in kept.values())
        return {key: child for key, child in kept.items() if child is not None}

    return nest_scalers(prune(scaler, ())) if dropped else scaler


def attach(scaler: ObservationScaler, inputs: list[Input]) -> dict[_tree.Path, Any]:
    """Give each input its leaf of a scaler that has the environment's own nesting and shapes."""
    spec, by_path = own_nesting(inputs)
    try:
        leaves = scaled_leaves(scaler, spec)
    except (ValueError, TypeError) as error:
        # It may have been made for the adapted space instead.
        by_path = {leaf.path: leaf for leaf in inputs}
        flat = (
            by_path[()].spec if () in by_path else {p[0]: leaf.spec for p, leaf in by_path.items()}
        )
        try:
            leaves = scaled_leaves(scaler, nest(flat))
        except (ValueError, TypeError):
            raise error from None
        for leaf in inputs:
            leaf._source = {}
    for path, (leaf_scaler, _) in leaves.items():
        by_path[path].scaler = leaf_scaler
    return leaves
