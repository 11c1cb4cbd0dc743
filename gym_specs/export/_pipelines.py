"""A stack of wrappers as the two pipelines that an agent runs, with the way of its mask."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import gymnasium as gym
import numpy as np

from gym_specs import _tree
from gym_specs._host._masks import METHOD
from gym_specs._host._structure import Structure
from gym_specs.convert import action_spec
from gym_specs.convert._internal import is_batch
from gym_specs.export._meanings import Meanings, meanings_in_spec, tagged_source
from gym_specs.pipeline import Pipeline, Regroup, Step
from gym_specs.specs import Spec
from gym_specs.stack import Entry, Layer, MaskRoute, Stack, Vectorizing, is_vec_env


@dataclass(frozen=True)
class Pipelines:
    """From the bare observation to a policy's, and from its action back to the bare one.

    :ivar entries: those of the wrappers, from the inside out. They have the steps.
    :ivar shown_mask: the way from the environment's mask to the leaf that ``ObserveMask`` adds.
    :ivar policy_mask: the way from it to the ``action_masks=`` of MaskablePPO's ``predict``.
    """

    observation_spec: Spec
    action_spec: Spec
    entries: tuple[Entry, ...] = ()
    shown_mask: MaskRoute | None = None
    policy_mask: MaskRoute | None = None
    # Whether the bare environment is a batch, and so keeps to the dtypes of its space.
    starts_narrow: bool = False
    structure: Structure | None = None
    weights: _tree.Path | None = None

    @staticmethod
    def of(stack: Stack, policy_takes_mask: bool = False) -> Pipelines:
        """Those of a stack. A policy gets each leaf in the dtype of its space."""
        entries = [layer.entry for layer in stack.wrappers]
        if not is_vec_env(stack.top.env):
            entries.append(Vectorizing(stack.top.env, stack.top.actual))
        pipelines = Pipelines(
            stack.start.actual,
            action_spec(stack.start.env),
            tuple(entries),
            stack.shown_mask,
            # Under a structure, the policy's mask is the one that the observation shows.
            _route_to_policy(stack) if policy_takes_mask and stack.structure is None else None,
            starts_narrow=is_batch(stack.start.env),
            structure=stack.structure,
            weights=stack.weights,
        )
        return pipelines.with_meanings(meanings_in_spec(stack.spec))

    def with_meanings(self, meanings: Meanings) -> Pipelines:
        """For an agent that checks the ids among these leaves, and accepts their gaps."""
        if not any(meanings.values()):
            return self
        return replace(self, observation_spec=tagged_source(self.observations, meanings))

    @cached_property
    def observations(self) -> Pipeline:
        """An agent encodes with it."""
        steps = (step for entry in self.entries for step in entry.observation_steps)
        return Pipeline(self.observation_spec, steps)

    @cached_property
    def actions(self) -> Pipeline:
        """An agent decodes with it."""
        steps = (step for entry in self.entries for step in entry.action_steps)
        return Pipeline(self.action_spec, steps)

    @property
    def mask(self) -> MaskRoute | None:
        """Either route, for the form in which the environment gives its masks."""
        return self.shown_mask or self.policy_mask

    @property
    def mask_key(self) -> _tree.Path | None:
        """The path at which the bare observation holds the mask, if it does."""
        key = None if self.mask is None else self.mask.key
        return key if key in dict(_tree.nodes(self.observation_spec)) else None

    def then(self, step: Step) -> Pipelines:
        """With one more step for observations, which the policy's ``predict`` takes by itself."""
        return replace(self, entries=(*self.entries, _InsidePolicy(step, self.observations.target)))

    def without_keys(self, keys: Collection[str]) -> Pipelines:
        """For a policy that does not read these keys, so that an agent does not need them."""
        if not keys:
            return self
        spec = self.observations.target
        kept = {path[0]: path for path in spec.paths() if path[0] not in keys}
        return self.then(Regroup.into_dict(spec, kept))


class _InsidePolicy(Entry):
    """A step that no wrapper stands for, so that the self-check passes values by it."""

    def __init__(self, step: Step, spec: Spec) -> None:
        super().__init__(None, spec)
        self._step = step

    def read_observation_steps(self) -> Sequence[Step]:
        return [self._step]


def _route_to_policy(stack: Stack) -> MaskRoute | None:
    """MaskablePPO asks the outermost wrapper that has the method, or else the environment."""
    start, direct = stack.start.env, MaskRoute(action_spec(stack.top.env))
    for layer in reversed(stack.wrappers):
        if isinstance(layer.env, gym.Wrapper) and hasattr(layer.env, METHOD):
            route = stack.mask_route(layer) if layer.handles_masks else direct
            is_direct = not route.is_checked and _gives_adapted_masks(stack.start, direct, route)
            return direct if is_direct else route
    if isinstance(start, gym.Env) and not is_batch(start):
        try:
            start.get_wrapper_attr(METHOD)
        except AttributeError:  # It was trained with use_masking=False.
            return None
    return direct


def _gives_adapted_masks(start: Layer, adapted: MaskRoute, own: MaskRoute) -> bool:
    """Whether the environment's own masks are those of the adapted action already."""
    if adapted.width == own.width or not isinstance(start.env, gym.Env):
        return False
    try:
        return np.size(start.env.get_wrapper_attr(METHOD)()) == adapted.width
    except Exception:  # Before a reset, its method may raise anything.
        return not own.width
