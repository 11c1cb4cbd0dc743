"""All that lies between a bare environment and a policy, read once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import gymnasium as gym

from gym_specs import _tree
from gym_specs._host._structure import Structure
from gym_specs.convert import action_spec
from gym_specs.convert._internal import AnyEnv, apply_tags, require_env
from gym_specs.pipeline import Effect
from gym_specs.pipeline.actions import MaskTranslation
from gym_specs.specs import Spec
from gym_specs.specs._internal import SCALED, TagsOption, is_image
from gym_specs.stack._layer import Layer
from gym_specs.stack._leaves import Change, Role
from gym_specs.stack._masks import MaskRoute
from gym_specs.stack._pettingzoo import subject_of
from gym_specs.stack._sb3 import VecNormalize
from gym_specs.stack._walk import walk

Wrapper = TypeVar("Wrapper")


def read(
    env: AnyEnv,
    *,
    outside: tuple[type, ...] = (),
    ignore: tuple[type, ...] = (),
    single: gym.Env | None = None,
) -> Stack:
    """Read an environment, a batch or a ``VecEnv``. Nothing is changed, stepped or reset.

    :param outside: the stack starts at the outermost layer of these classes, if it has one.
    :param ignore: classes whose own methods change neither observations nor actions.
    :param single: takes the place of the environments in a vector environment, or in its workers.
    """
    require_env(env)
    found = walk(env, ignore, single)
    objects = [layer for layer, _ in found]
    chosen = (n for n, layer in enumerate(objects) if isinstance(subject_of(layer), outside))
    start = next(chosen, None)
    layers: list[Layer] = []
    for depth in reversed(range(len(found))):
        layers.append(Layer(*found[depth], layers[-1] if layers else None, objects[:depth]))
        if depth == start:
            layers[-1].start_here()
    return Stack(layers, 0 if start is None else len(layers) - 1 - start)


def observation_spec(env: AnyEnv, tags: TagsOption = None) -> Spec:
    """The spec of one observation of an environment.

    :param env: a Gymnasium environment or vector environment, or one of SB3's ``VecEnv``.
    :param tags: what leaves mean, as for :func:`from_space`.
    :returns: a new spec. It has the tags that a wrapper has dropped from its space, where they
        still hold. Behind ``VecFrameStack``, each frame has its own bounds.
    :raises KeyError: if ``tags`` names a path that the observation lacks.
    """
    stack = read(env)
    spec = stack.spec.clone()
    if tags is not None:
        apply_tags(spec, tags)
    stack.mark_normalized_images(spec)
    return spec


class Event(NamedTuple):
    """One wrapper in the history of a leaf."""

    layer: Layer
    change: Change
    # Where the leaf is after it.
    path: _tree.Path


class Stack:
    """The layers of an environment from the inside out, and what they make of each leaf.

    :ivar layers: all that this process can see. The first is an environment, or hides its own.
    :ivar start: the layer whose values count as bare.
    :ivar wrappers: those outside it.
    """

    def __init__(self, layers: Sequence[Layer], start: int) -> None:
        self.layers = tuple(layers)
        self.start, self.wrappers = self.layers[start], self.layers[start + 1 :]

    @property
    def top(self) -> Layer:
        """The outermost layer."""
        return self.layers[-1]

    @property
    def spec(self) -> Spec:
        """The observation that a policy gets, with all that is known of its leaves."""
        return self.top.spec

    def find(self, kind: type[Wrapper]) -> Wrapper | None:
        """The outermost wrapper or environment of a class."""
        found = (w.subject for w in reversed(self.layers) if isinstance(w.subject, kind))
        return next(found, None)

    def up_to(self, layer: Layer) -> Stack:
        """The stack without the wrappers around a layer."""
        return Stack(self.layers[: self.layers.index(layer) + 1], self.layers.index(self.start))

    def histories(self, path: _tree.Path, layer: Layer | None = None) -> Iterator[list[Event]]:
        """For each origin of a leaf, the wrappers that it has passed, from the inside out."""
        layer = layer or self.top
        if layer.inner is None or not layer.changes[path]:
            yield []
            return
        for change in layer.changes[path]:
            for earlier in self.histories(change.source, layer.inner):
                yield [*earlier, Event(layer, change, path)]

    def _standardizers(self, path: _tree.Path) -> list[Layer]:
        events = (event for history in self.histories(path) for event in history)
        return [event.layer for event in events if event.change.effect is Effect.STANDARDIZES]

    @property
    def is_standardized(self) -> bool:
        """Whether one of SB3's or Gymnasium's wrappers standardizes a leaf."""
        return any(self._standardizers(path) for path in self.top.leaves)

    @property
    def vec_normalized(self) -> list[_tree.Path]:
        """The leaves that a VecNormalize scales."""
        return [
            path
            for path in self.top.leaves
            if any(isinstance(layer.entry, VecNormalize) for layer in self._standardizers(path))
        ]

    def mark_normalized_images(self, spec: Spec) -> None:
        """Mark in a copy of :attr:`spec` the images that VecNormalize has scaled already."""
        leaves = dict(_tree.leaves(spec))
        for path in self.vec_normalized:
            if path in leaves and is_image(leaves[path]):
                leaves[path].meta[SCALED] = True

    @property
    def masks(self) -> list[_tree.Path]:
        """The leaves from which a policy reads what is allowed."""
        return [path for path in self.top.leaves if self.top.role(path) is Role.MASK]

    def mask_route(self, layer: Layer) -> MaskRoute:
        """The way from the environment's action mask to the flags of a layer's action."""
        spec, translations = action_spec(layer.env), list[MaskTranslation]()
        for inner in reversed(self.up_to(layer).layers):
            if (source := inner.entry.mask_source()) is not None:
                return MaskRoute(action_spec(inner.env), source, translations)
            if (translation := inner.entry.mask_translation()) is not None:
                spec = translation.layout.spec
                translations.insert(0, translation)
        return MaskRoute(spec, None, translations)

    @property
    def structure(self) -> Structure | None:
        """What ``depends=``, ``distinct=`` and ``each=`` have said of the action."""
        return next(filter(None, (layer.entry.structure() for layer in self.wrappers)), None)

    @property
    def weights(self) -> _tree.Path | None:
        """The path of the bare action's Box that must sum to 1, if it has one."""
        paths = (layer.entry.weights() for layer in self.wrappers)
        return next((path for path in paths if path is not None), None)

    @property
    def shown_mask(self) -> MaskRoute | None:
        """The way to the mask that a wrapper adds to the observation, if one does."""
        layer = next((layer for layer in self.wrappers if layer.entry.shows_mask), None)
        return None if layer is None else self.mask_route(layer)
