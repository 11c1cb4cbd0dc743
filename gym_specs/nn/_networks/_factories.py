"""Which of the factories in ``encoders=`` and ``adapters=`` makes which module."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import NamedTuple

from torch import nn

from gym_specs import _config, _tree
from gym_specs._tree import Key
from gym_specs.nn._inputs._leaf import flat_key
from gym_specs.nn._networks._leaf_encoders import is_text
from gym_specs.pipeline import Route
from gym_specs.pipeline.padding import all_places
from gym_specs.specs import Spec, SpecMetadata
from gym_specs.specs._internal import MEANINGS, is_image, meaning_of, varies

Factory = Callable[[Spec], nn.Module]

#: For a path or a tag, a factory or its ``"module:name"``.
FactoriesByKey = Mapping[Key, Factory | str]


class ForNewModel(dict[Key, Factory | str]):
    """The argument ``encoders`` of a network that is built anew.

    It is saved as a plain dict, so what is refused of a new model never keeps a saved one from
    opening.
    """

    #: The key of a mask that only our policies obey. Those pass the argument on without it.
    tagged_mask: str | None = None

    def __reduce__(self) -> tuple[type, tuple[FactoriesByKey]]:
        return dict, (dict(self),)

    def __deepcopy__(self, memo: dict[int, object]) -> ForNewModel:
        copied = ForNewModel(copy.deepcopy(dict(self), memo))
        copied.tagged_mask = self.tagged_mask
        return copied


class Names:
    """Resolves the keys of ``encoders=`` and ``adapters=`` to leaves, padded parts or containers.

    :param spec: the adapted observation, with one leaf for each padded value.
    :param routes: where each leaf came from.
    """

    def __init__(self, spec: Spec, routes: Mapping[_tree.Path, Route]) -> None:
        self.leaves = {_tree.text(path): path for path in spec.paths()}
        #: The containers of the environment's own nesting, by the text of their paths.
        self.containers: dict[str, _tree.Path] = {}
        self._inner: dict[str, list[_tree.Path]] = {}
        for path, leaf in _tree.leaves(spec):
            if SpecMetadata.MASK in leaf.metadata:
                continue
            own = routes.get(path, Route()).own_path(path)
            self.containers.update({_tree.text(own[:n]): own[:n] for n in range(len(own))})
            self._inner.setdefault(_tree.text(own), [path])
            if varies(leaf):
                self._add_places(path, own, leaf)

    def paths(self, key: Key) -> list[_tree.Path]:
        """The paths that a key names, in the adapted spec and on into the padded form.

        There are several only if a graph's nodes and edges share a key.
        """
        name = _name(key)
        if name in self.leaves:
            return [self.leaves[name]]
        if name in self._inner:
            return self._inner[name]
        known = [name for name in {**self.leaves, **self._inner, **self.containers} if name]
        raise _tree.no_such_path(name, known)

    def tag(self, key: Key) -> SpecMetadata | None:
        """The tag that a key stands for. A leaf of the same name comes first."""
        if not isinstance(key, str):
            return key if isinstance(key, SpecMetadata) else None
        tag = SpecMetadata.__members__.get(key.upper())
        # Saved models have keys such as "angle" for any part, from before those were tags.
        is_part = tag in MEANINGS and (key in self.containers or key in self._inner)
        return None if key in self.leaves or is_part else tag

    def _add_places(self, path: _tree.Path, own: _tree.Path, leaf: Spec) -> None:
        for place, _ in list(all_places(leaf))[1:]:
            # An element's short path is that of its Sequence, so it cannot name the element.
            names = [place.padded] if place.is_row else [place.padded, place.short]
            for name in dict.fromkeys(names):
                self._inner.setdefault(_tree.text((*own, *name)), []).append((*path, *place.padded))


class Factories(NamedTuple):
    """The checked option ``encoders=`` or ``adapters=``, sorted by what its keys name."""

    by_tag: dict[SpecMetadata, Factory]
    by_path: dict[_tree.Path, Factory]
    # By the path of a container in the environment's own nesting.
    by_container: dict[_tree.Path, Factory]
    # The paths that were looked up so far, to detect unused factories.
    asked: set[_tree.Path]
    asked_containers: set[_tree.Path]

    @staticmethod
    def read(given: FactoriesByKey | None, names: Names) -> Factories:
        """Check and sort the option. A tag's name means the tag, unless a leaf has that name."""
        result = Factories({}, {}, {}, set(), set())
        for key, named in (given or {}).items():
            factory, text = _factory(key, named), _name(key)
            if (tag := names.tag(key)) is not None:
                result.by_tag[tag] = factory
            elif key == () and text not in names.leaves:
                if isinstance(given, ForNewModel):  # Saved models have this key, and ignore it.
                    raise KeyError(
                        'The path () names no leaf of a Dict. Write "" for an encoder of the '
                        "whole observation."
                    )
            elif text in names.containers and text not in names.leaves:
                result.by_container[names.containers[text]] = factory
            else:
                result.by_path.update(dict.fromkeys(names.paths(key), factory))
        return result

    def find(self, path: _tree.Path, spec: Spec) -> Factory | None:
        """The factory for a path, or else for its leaf's tag, or None."""
        self.asked.add(path)
        if path in self.by_path or _tree.members(spec) is not None:
            return self.by_path.get(path)
        if SpecMetadata.ACTION in spec.metadata and SpecMetadata.ACTION in self.by_tag:
            return self.by_tag[SpecMetadata.ACTION]
        if is_image(spec):
            return self.by_tag.get(SpecMetadata.PIXELS)
        if is_text(spec):
            return self.by_tag.get(SpecMetadata.TEXT)
        return self.by_tag.get(meaning_of(spec) or SpecMetadata.STATE)

    def of_container(self, path: _tree.Path) -> Factory:
        """The factory that was given for a container."""
        self.asked_containers.add(path)
        return self.by_container[path]

    def refuse_unused(self, problem: str) -> None:
        """Raise for the first path that was given and never asked for."""
        unused = [path for path in self.by_path if path not in self.asked]
        unused += [path for path in self.by_container if path not in self.asked_containers]
        if unused:
            with _tree.at(unused[0]):
                raise ValueError(problem)


def _name(key: Key) -> Key:
    return "" if key in ((), []) else flat_key(key)


def _factory(key: Key, given: Factory | str) -> Factory:
    factory = _config.function(given)
    if isinstance(factory, nn.Module) or not callable(factory):
        raise TypeError(
            f"For {key!r}, give a factory such as lambda spec: nn.Flatten(), got an instance "
            f"of {type(factory).__name__}. Actor, critic and targets each need their own."
        )
    return factory
