"""Builds the adapters and encoders of a features extractor, and records each encoder's inputs."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.utils.weak import WeakIdKeyDictionary

from gym_specs import _tree
from gym_specs._tree import Value
from gym_specs.nn._inputs._leaf import Input
from gym_specs.nn._inputs._observation import Feature
from gym_specs.nn._inputs._padded import PaddedInput
from gym_specs.nn._networks._factories import Factories, FactoriesByKey, Factory, Names
from gym_specs.nn._networks._padded_encoders import encoder_for
from gym_specs.nn._networks._rows import example_batch
from gym_specs.pipeline import assemble
from gym_specs.preprocessing._internal import probe
from gym_specs.specs import Spec
from gym_specs.specs._internal import nest


class Modules(NamedTuple):
    """The modules of one extractor. ``given`` lists those of them that a user's factory made."""

    adapters: nn.ModuleList
    encoders: nn.ModuleList
    given: list[nn.Module]


# For each weight and buffer that an extractor has taken, its fingerprint at that time.
_TAKEN = WeakIdKeyDictionary()


def own_modules(modules: Modules, is_new: bool) -> Modules:
    """The modules themselves, or copies if another extractor has them.

    SB3's Polyak update would zero any weights that a network shares with its target network.

    :param is_new: False for a saved model, whose weights will replace whatever it starts from.
    """
    taken = [tensor for tensor in _tensors(modules) if tensor in _TAKEN]
    if is_new and any(_TAKEN[tensor] != _fingerprint(tensor) for tensor in taken):
        raise ValueError(
            "A factory gave a module that an earlier model has trained in place, so this model "
            "would start from that model's weights. Give each its own, as in "
            "lambda spec: copy.deepcopy(module)."
        )
    if taken:
        modules = copy.deepcopy(modules)
    for tensor in _tensors(modules):
        _TAKEN[tensor] = _fingerprint(tensor)
    return modules


def _fingerprint(tensor: Tensor) -> float | None:
    """A number that training changes. Fused optimizers leave torch's version counter as it is."""
    if is_lazy(tensor) or tensor.is_meta:
        return None
    return tensor.detach().cpu().double().nan_to_num(0, 0, 0).abs().sum().item()


def frozen_parts(given: list[nn.Module]) -> tuple[nn.Module, ...]:
    """The largest parts of some modules that are in eval mode and have nothing to train.

    A layer without any state, such as a dropout, follows the module around it.
    """

    def search(module: nn.Module) -> Iterator[nn.Module]:
        if module.training or is_trainable(module):
            for child in module.children():
                yield from search(child)
        elif module in given or [*module.parameters(), *module.buffers()]:
            yield module

    return tuple(part for module in given for part in search(module))


def is_trainable(module: nn.Module) -> bool:
    return any(weight.requires_grad for weight in module.parameters())


def _tensors(modules: Modules) -> list[Tensor]:
    return [
        tensor for module in modules.given for tensor in (*module.parameters(), *module.buffers())
    ]


# What one encoder takes: an Input, or dicts and tuples of them. A dropped position holds None.
EncoderInputs = Value


class Networks:
    """Builds one adapter for each of ``inputs``, and one encoder for each of ``feeds``.

    An encoder takes a leaf, a padded value, or a container that ``encoders=`` names. Encoders are
    sorted by the text of their paths. For each, ``feeds`` has its inputs, and ``sources`` its path
    and spec.
    """

    def __init__(
        self,
        features: list[Feature],
        names: Names,
        encoders: FactoriesByKey | None,
        adapters: FactoriesByKey | None,
    ) -> None:
        self._encoder_of = Factories.read(encoders, names)
        self._adapter_of = Factories.read(adapters, names)
        self.inputs: list[Input] = []
        #: For each input, its path in the adapted spec, continued into the padded form.
        self.paths: list[_tree.Path] = []
        self.feeds: list[EncoderInputs] = []
        self.sources: list[tuple[_tree.Path, Spec]] = []
        # Lists, since a user's key may be no valid name for a module.
        self.adapters, self.encoders = nn.ModuleList(), nn.ModuleList()
        #: The modules that a user's factory made.
        self.given: list[nn.Module] = []
        #: Whether other code, such as a factory's closure, also refers to one of those modules.
        self.has_borrowed = False
        groups = self._groups(features)
        for path, is_container in sorted(groups, key=lambda group: _tree.text(group[0])):
            members = groups[path, is_container]
            with _tree.at(path if any(path) or is_container else ()):
                for feature in members:
                    self._add_adapters(feature)
                if is_container:
                    self._add_container(path, members)
                else:
                    self._add_feature(members[0])

    def refuse_unused_factories(self) -> None:
        """Raise for a path in ``encoders=`` or ``adapters=`` that has made no module."""
        self._encoder_of.refuse_unused(
            "This lies inside what another encoder takes whole. Keep one."
        )
        self._adapter_of.refuse_unused(
            "An adapter takes one tensor. Name each leaf in this, or a tag."
        )

    def _groups(self, features: list[Feature]) -> dict[tuple[_tree.Path, bool], list[Feature]]:
        """The features of each encoder, by its path and whether that is a container's."""
        groups: dict[tuple[_tree.Path, bool], list[Feature]] = {}
        for feature in features:
            own = feature.route.own_path(feature.path)
            above = (own[:depth] for depth in range(len(own)))
            container = next((p for p in above if p in self._encoder_of.by_container), None)
            key = (feature.path, False) if container is None else (container, True)
            groups.setdefault(key, []).append(feature)
        return groups

    def _add_adapters(self, feature: Feature) -> None:
        for inner, leaf in _tree.leaves(_inputs_of(feature)):
            if isinstance(leaf, Input):
                self.paths.append((*feature.path, *inner))
                adapter = self._choose(self._adapter_of, self.paths[-1], leaf.encoded)
                self.inputs.append(leaf)
                self.adapters.append(nn.Identity() if adapter is None else adapter)

    def _add_feature(self, feature: Feature) -> None:
        choose = partial(self._choose, self._encoder_of)
        self.encoders.append(encoder_for(feature.encoded, choose, feature.path))
        self.feeds.append(_inputs_of(feature))
        self.sources.append((feature.path, feature.encoded))

    def _add_container(self, path: _tree.Path, members: list[Feature]) -> None:
        by_own_path = {feature.route.own_path(feature.path): feature for feature in members}
        routes = {own: feature.route.or_at(own) for own, feature in by_own_path.items()}
        tree = assemble(routes, by_own_path, len(path))
        # ``assemble`` leaves a spec in each position that was dropped.
        spec = nest(_tree.build(lambda _, x: x if isinstance(x, Spec) else x.encoded, tree))
        self.encoders.append(self._make(self._encoder_of.of_container(path), spec))
        self.feeds.append(
            _tree.build(lambda _, x: None if isinstance(x, Spec) else _inputs_of(x), tree)
        )
        self.sources.append((path, spec))

    def _choose(self, factories: Factories, path: _tree.Path, spec: Spec) -> nn.Module | None:
        factory = factories.find(path, spec)
        return None if factory is None else self._make(factory, spec)

    def _make(self, factory: Factory, spec: Spec) -> nn.Module:
        module = factory(spec.clone())
        if not isinstance(module, nn.Module):
            raise TypeError(f"A factory must return an nn.Module, got {module!r}.")
        only_local = object()  # Has the reference count of an object that nothing else refers to.
        self.has_borrowed |= sys.getrefcount(module) > sys.getrefcount(only_local)
        self.given.append(module)
        return module


def _inputs_of(feature: Feature) -> EncoderInputs:
    return feature.feed if isinstance(feature, PaddedInput) else feature


def check_adapter(adapter: nn.Module, spec: Spec) -> None:
    """Refuse an adapter that does not keep the shape of a batch of a spec."""
    try:
        adapted = probe(adapter, partial(example_batch, spec))
    except RuntimeError as error:
        raise ValueError(f"The adapter must take (B, *{spec._shape}): {error}") from error
    if adapted != spec._shape:
        raise ValueError(f"An adapter must keep the shape {spec._shape}, got {adapted}.")
