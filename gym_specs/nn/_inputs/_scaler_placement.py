"""Which leaf of a policy's input each leaf of its scaler belongs to."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gym_specs import _tree
from gym_specs.nn._inputs._observation import Feature
from gym_specs.nn._inputs._padded import PaddedInput
from gym_specs.pipeline import Route, UnadaptedForm
from gym_specs.scalers import IdentityObservationScaler, ObservationScaler
from gym_specs.scalers._internal import (
    Leaves,
    ScalerLike,
    nest_scalers,
    refuse_if_too_fine,
    scaled_leaves,
    scaler_from_option,
)
from gym_specs.specs import Spec
from gym_specs.specs._internal import nest


class Placement:
    """The two forms in which a scaler may know a policy's inputs.

    It is first tried on the environment's own form, and then on the adapted one.

    :param spec: the features of the observation, with their labels.
    :param routes: where each leaf came from.
    :param trusts_bounds: whether "auto" takes any finite bounds as real.
    """

    def __init__(
        self, spec: Spec, routes: Mapping[_tree.Path, Route], trusts_bounds: bool = False
    ) -> None:
        self._routes, self._trusts_bounds = routes, trusts_bounds
        self._own, self._adapted = UnadaptedForm(spec, routes), UnadaptedForm(spec, {})

    @staticmethod
    def of(inputs: list[Feature]) -> Placement:
        """The placement among an extractor's inputs. Its "auto" may be that of a saved model."""
        first = inputs[0]
        spec = nest({leaf.path[0]: leaf.spec for leaf in inputs}) if first.path else first.spec
        return Placement(spec, {leaf.path: leaf.route for leaf in inputs}, trusts_bounds=True)

    def scaler_from_option(self, option: ScalerLike) -> ObservationScaler:
        """What ``scaler=`` means. A name scales every leaf, so each needs a place."""
        form = self._adapted if self._own.is_stale else self._own
        return scaler_from_option(option, form.pipeline.source, True, self._trusts_bounds)

    def match(self, scaler: ObservationScaler) -> tuple[UnadaptedForm, Leaves]:
        """The form that a scaler fits, and its leaves with their specs in that form."""
        try:
            return self._own, scaled_leaves(scaler, self._own.pipeline.source)
        except (ValueError, TypeError) as error:
            try:
                return self._adapted, scaled_leaves(scaler, self._adapted.pipeline.source)
            except (ValueError, TypeError):
                raise error from None

    def check(self, scaler: ObservationScaler) -> None:
        """Refuse a scaler for values that float32 merges, or for a leaf that was split."""
        form, leaves = self.match(scaler)
        for path, leaf in leaves.items():
            with _tree.at(path):
                refuse_if_too_fine(*leaf)
        if form is not self._own:
            return
        for path, route in self._routes.items():
            if route.path is not None and route.path in leaves and form.paths[route.path] != path:
                parts = sorted(map(_tree.text, (path, form.paths[route.path])))
                with _tree.at(route.path):
                    raise ValueError(
                        f"A wrapper has split this leaf into {parts}. Give a scaler for the keys "
                        'of the adapted observation, or a name such as "auto".'
                    )

    def attach(self, scaler: ObservationScaler, inputs: list[Feature]) -> Leaves:
        """Give each input its leaf of the scaler."""
        form, leaves = self.match(scaler)
        by_path = {leaf.path: leaf for leaf in inputs}
        for path, (leaf_scaler, _) in leaves.items():
            own = next(path[:n] for n in range(len(path) + 1) if path[:n] in form.paths)
            leaf = by_path[form.paths[own]]
            if isinstance(leaf, PaddedInput):
                leaf.elements[path[len(own) :]].scaler = leaf_scaler
            else:
                leaf.scaler, leaf.from_scaler = leaf_scaler, form.steps[path]
        return leaves


def without_dropped(
    scaler: ObservationScaler, routes: Mapping[_tree.Path, Route]
) -> ObservationScaler:
    """A scaler in the environment's own nesting, less the leaves that ``adapt`` has dropped."""
    dropped = {path for route in routes.values() for path in route.dropped}

    def prune(node: ObservationScaler, path: _tree.Path) -> Any:
        if path in dropped:
            return None
        children = _tree.members(node)
        if children is None:
            return node
        kept = {key: prune(child, (*path, key)) for key, child in _tree.entries(children)}
        if path and all(child is None for child in kept.values()):
            return None
        if isinstance(children, tuple):
            return tuple(IdentityObservationScaler() if c is None else c for c in kept.values())
        return {key: child for key, child in kept.items() if child is not None}

    return nest_scalers(prune(scaler, ())) if dropped else scaler
