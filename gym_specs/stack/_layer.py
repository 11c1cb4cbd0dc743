"""One level of a stack, read on top of the level inside it."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from gym_specs import _tree, specs
from gym_specs._host._masks import MASK_KEY
from gym_specs.convert import from_space, to_space
from gym_specs.convert._internal import (
    declared_spec,
    is_sb3,
    is_stated,
    packing_of,
    read_overwritten_image,
    single_action_space,
    single_observation_space,
)
from gym_specs.pipeline import Chain, Effect
from gym_specs.specs import Spec
from gym_specs.specs._internal import leaf_shapes, map_leaves
from gym_specs.stack._entry import Match, Unknown, is_ours, match
from gym_specs.stack._leaves import (
    Change,
    Role,
    change_by_spaces,
    changes_by_steps,
    inherit_labels,
    restore_meaning,
    role_of,
)
from gym_specs.stack._parts import is_normalized_image
from gym_specs.stack._pettingzoo import PlayerView, subject_of
from gym_specs.stack._walk import wrapped_by


class Layer:
    """An environment or a wrapper, and the observations that leave it.

    Reading never fails on a wrapper that only export would have to reproduce.

    :param found: its entry.
    :param inner: the layer inside, or None.
    :param outer: the objects around it, from the outside in. Some write into its space.
    :ivar declared: what its space says.
    :ivar actual: what its steps give, which may have other dtypes and bounds.
    :ivar spec: ``declared``, with the true bounds and with the labels that the space has lost.
    :ivar changes: for each leaf, what became of its sources in the layer inside.
    :ivar stated: the leaves whose meaning somebody has said, here or further inside.
    :ivar error: why its steps could not be read, if they could not.
    """

    actual: Spec

    def __init__(self, env: Any, found: Match, inner: Layer | None, outer: Sequence[Any]) -> None:
        self.env, self.inner, self.kind, self.is_known = env, inner, found.kind, found.is_exact
        self.error: Exception | None = None
        restored = _with_own_space(env, outer)
        self.declared = self._declared(restored, outer)
        self.entry = found.entry(restored, self.declared if inner is None else inner.actual)
        self.actual = self.declared if inner is None else self._read_steps(inner)
        self.changes = {} if inner is None else self._changes(inner)
        self.spec = self.declared if inner is None else self._labelled(inner)
        self.leaves = dict(_tree.leaves(self.spec))
        self.stated = {
            path
            for path, leaf in self.leaves.items()
            if is_stated(leaf) or self._inherits_statement(path)
        }

    @property
    def subject(self) -> Any:
        """The user's object. It is ``env``, unless that is one player's view of a game."""
        return subject_of(self.env)

    @property
    def name(self) -> str:
        """For messages."""
        return type(self.subject).__name__

    @property
    def is_wrapper(self) -> bool:
        """Whether it is no environment, and no vector environment."""
        return wrapped_by(self.env) is not None

    @property
    def is_ours(self) -> bool:
        """Whether this package defines its class."""
        return is_ours(type(self.subject))

    @property
    def converts(self) -> bool:
        """Whether it is a wrapper that changes observations or actions, or that may."""
        return self.is_wrapper and (self.entry.converts or not self.is_known)

    @property
    def is_ignored(self) -> bool:
        """Whether it counts as changing nothing only because the user has said so."""
        return self.is_wrapper and not self.converts and not match(self.subject).is_exact

    @property
    def handles_masks(self) -> bool:
        """Whether it is one of our wrappers that find, translate or show the action mask."""
        entry = self.entry
        return bool(entry.shows_mask or entry.mask_source() or entry.mask_translation())

    def role(self, path: _tree.Path) -> Role | None:
        """What a leaf holds. Our own mask is known by the action space, whatever its tag."""
        if isinstance(self.env, PlayerView):
            return None  # Masks are looked for only outside a game's wrappers.
        return Role.MASK if self.holds_our_mask(path) else role_of(self.leaves[path])

    def holds_our_mask(self, path: _tree.Path) -> bool:
        """Whether a leaf is the one that ``mask=`` has added."""
        return path == (MASK_KEY,) and packing_of(single_action_space(self.env)).get(
            "masked", False
        )

    def start_here(self) -> None:
        """Take what its space says for what it gives, as an agent does that starts outside it."""

        def given(path: _tree.Path, declared: Spec) -> Spec:
            actual = leaves.get(path, declared)
            return actual if is_normalized_image(actual, declared) else declared

        leaves = dict(_tree.leaves(self.actual))
        self.actual = map_leaves(given, self.declared)

    def _declared(self, env: Any, outer: Sequence[Any]) -> Spec:
        try:
            return declared_spec(env) if is_sb3(env, "VecEnvWrapper") else _with_images(env, outer)
        except (AttributeError, TypeError, ValueError) as error:
            if not outer:
                raise
            self.error = error  # Only its wrappers may declare a real space.
            return specs.NonTensor()

    def _read_steps(self, inner: Layer) -> Spec:
        """What the steps give. If they fail or do not lead to the space, only that is known."""
        if isinstance(self.entry, Unknown):
            return self.declared
        try:
            actual = Chain(self.entry.observation_steps).output_spec(inner.actual)
        except Exception as error:  # A subclass, or another version, may lack anything.
            self.error = error
        else:
            if leaf_shapes(actual) == leaf_shapes(self.declared):
                return actual
            self.error = self.changed_space("observation", actual, self.declared)
        self.entry = Unknown(self.entry.env, inner.actual)
        return self.declared

    def changed_space(self, what: str, expected: Spec, declared: Spec) -> ValueError:
        """The error for a space that its steps do not lead to."""
        return ValueError(
            f"{self.name} changes the {what} space from {to_space(expected)} to "
            f"{to_space(declared)}, so it cannot be passed over. Pass outside={self.name}."
        )

    def _changes(self, inner: Layer) -> dict[_tree.Path, list[Change]]:
        if isinstance(inner.env, PlayerView) and not self.is_wrapper:
            # Training takes a game as its outermost wrapper shows it.
            return {path: [] for path, _ in _tree.leaves(self.declared)}
        if not self.entry.is_opaque:
            return changes_by_steps(self.entry.observation_steps, inner.actual)
        before = dict(_tree.leaves(inner.declared))
        return {
            path: [change_by_spaces(path, before[path], leaf, inner.role(path))]
            if path in before
            else []
            for path, leaf in _tree.leaves(self.declared)
        }

    def _labelled(self, inner: Layer) -> Spec:
        is_sb3s, was_overwritten = is_sb3(self.env, "VecEnvWrapper"), self.entry.env is not self.env

        def labelled(path: _tree.Path, declared: Spec) -> Spec:
            leaf = declared.clone()
            if was_overwritten and is_stated(_tree.get(self.actual, path)):
                leaf._labelled_as(_tree.get(self.actual, path))
            if len(self.changes[path]) != 1:
                return leaf
            (change,) = self.changes[path]
            source = inner.leaves[change.source]
            if is_sb3s:
                if declared == _tree.get(inner.declared, change.source):
                    leaf = source.clone()  # It has the true bounds.
                inherit_labels(leaf, source, change)
            # Behind Gymnasium's frame stack, saved weights have our mask among their features.
            elif not self.holds_our_mask(path):
                restore_meaning(leaf, source, change, change.source in inner.stated)
            return leaf

        return map_leaves(labelled, self.entry.corrected(self.declared, inner.spec))

    def _inherits_statement(self, path: _tree.Path) -> bool:
        if self.inner is None or len(self.changes[path]) != 1:
            return False
        (change,) = self.changes[path]
        tags = set(self.inner.leaves[change.source].metadata)
        is_same = change.effect < Effect.MIXES and tags == set(self.leaves[path].metadata)
        return is_same and change.source in self.inner.stated


def _with_own_space(env: Any, outer: Sequence[Any]) -> Any:
    """A layer, or a copy of it with its own space, if a wrapper around it has overwritten that."""
    restored = env
    for wrapper in outer:
        entry = match(wrapper).entry
        if entry.overwrites_space and wrapper.env.observation_space is env.observation_space:
            restored = copy.copy(restored)
            restored.observation_space = entry.original_space(wrapper, restored.observation_space)
    return restored


def _with_images(env: Any, outer: Sequence[Any]) -> Spec:
    """What a space said before VecNormalize wrote a float Box over each image of its Dict."""
    space = single_observation_space(env)
    spec = from_space(space)
    if not isinstance(spec, specs.Composite):
        return spec
    suspects = [
        key
        for key, leaf in spec.items()
        if leaf.dtype is torch.float32 and leaf.ndim == 3 and leaf.metadata._guessed
    ]
    if suspects and is_sb3(env, "SubprocVecEnv") and not env.closed:
        return from_space(env.get_attr("observation_space", 0)[0])  # A worker has its own copy.
    # DummyVecEnv shares the space of its first environment, and made its buffers before the change.
    holders = (
        e for e in (*outer, env) if is_sb3(e, "DummyVecEnv") and e.observation_space is space
    )
    buffers: dict[object, np.ndarray] = next((holder.buf_obs for holder in holders), {})
    for key in suspects:
        image = specs.Unbounded(spec[key].shape, dtype=torch.uint8)
        has_labels = read_overwritten_image(space, key, image)
        if has_labels or (key in buffers and buffers[key].dtype == np.uint8):
            spec[key] = from_space(image)
    return spec
