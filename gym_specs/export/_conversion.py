"""Recorded values, converted as a stack of wrappers would have converted them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from gym_specs import _tree
from gym_specs._arrays import (
    FLOAT64,
    all_to_device,
    as_array,
    as_tensor,
    common_size,
    device_of,
    require,
    stack_rows,
)
from gym_specs._tree import Value
from gym_specs.convert import action_spec, to_space
from gym_specs.convert._internal import AnyEnv
from gym_specs.export._manifest import SpecSide
from gym_specs.export._pipelines import Pipelines
from gym_specs.export._reading import StrictReader
from gym_specs.export._tensors import TensorPipeline
from gym_specs.pipeline import Context, Leafwise, Pipeline, StatefulStep, Step
from gym_specs.pipeline.actions import is_continuous
from gym_specs.specs import Spec
from gym_specs.specs._internal import Numeric
from gym_specs.stack import Stack


def conversion_of(
    env: AnyEnv, outside: type | None = None, ignore: Iterable[type] = ()
) -> Conversion:
    """All that a stack of wrappers does to observations and actions, for batches of them.

    The statistics are copied as they stand. The environment is never stepped or reset.

    :param env: an environment, a batch or a ``VecEnv``, with wrappers that an agent reproduces.
    :param outside: a wrapper class. What that wrapper shows and takes then counts as bare.
    :param ignore: wrapper classes that change neither observations nor actions.
    :raises TypeError: for any other wrapper, which it names.
    :raises ValueError: for a wrapper that has learned no statistics yet.

    >>> env = adapt(gym.make("Pendulum-v1"), algorithm="DQN", num_intervals=5)
    >>> conversion_of(env).encode_actions([[-2.0], [0.9]])
    array([0, 3])
    """
    return Conversion(StrictReader(outside, ignore).read(env))


class Conversion:
    """Converts between what the bare environment knows, and what a policy behind its wrappers does.

    :func:`conversion_of` makes one. Values have one leading axis, as Minari and vector environments
    stack them: dicts and tuples of arrays, and a tuple or a list of what is no array, such as
    strings and graphs. Arrays give arrays, and tensors give tensors on their device.

    A ``mask`` is a list or an array with the environment's own mask for each row, or a dict or a
    tuple of such batches. Without one, everything is allowed.
    """

    __module__ = "gym_specs.export"
    _has_structure = False

    def __init__(self, stack: Stack) -> None:
        pipelines = Pipelines.of(stack)
        self._observation_steps, self._action_steps = pipelines.observations, pipelines.actions
        # As the outermost wrapper states it. The steps' own target has rounded bounds.
        self._policy_spec = action_spec(stack.top.env)
        self._masking, self._mask_key = pipelines.mask, pipelines.mask_key
        self._has_structure = pipelines.structure is not None

    def encode_observations(self, observations: Value, mask: Value = None) -> Value:
        """What the policy sees.

        :param observations: of the bare environment. Where the wrappers keep a history, as a stack
            of frames does, the rows are one episode in order.
        :param mask: for ``adapt(env, mask=...)``. One that is a key of the observation is read from
            there.
        :raises ValueError: for a wrong key, shape or index, a NaN or an inf, or an unfit mask.
        """
        tensors = _read(self._observations.side, observations)
        if mask is None and self._mask_key is not None:
            mask = _tree.get(observations, _tree.resolve(observations, self._mask_key))
        # An episode's last mask may allow nothing.
        allowed = self._allowed(mask, common_size(tensors), may_be_empty=True)
        with torch.no_grad():
            return _like(observations, self._observations.encode(tensors, _Episode(allowed)))

    def encode_actions(
        self, actions: Value, mask: Value = None, observations: Value = None
    ) -> Value:
        """The nearest actions of the policy: the nearest level, and one-hots in a score Box.

        :param actions: members of the bare environment's action space.
        :param mask: for ``adapt(env, mask=...)``. A policy also chooses in the branches of a OneOf
            that it does not take, and with the mask those get an allowed option.
        :param observations: the bare ones that the actions answer, from which ``each=`` and
            ``distinct=`` know the elements.
        :raises ValueError: for a wrong key or shape, a value outside that space, or an action that
            the mask forbids.
        """
        side = self._actions.side
        tensors = _read_actions(side, actions)
        for name, leaf in side.tensor_specs().items():
            with _tree.at(side.tensors[name]):
                _check_bounds(leaf, as_array(tensors[name]))
        allowed = self._allowed(mask, common_size(tensors), may_be_empty=False)
        with torch.no_grad():
            if self._has_structure:  # Its step changes no action, and refuses an illegal one.
                context = self._context(allowed, observations, common_size(tensors))
                encoded = self._actions.encode(tensors, context)
            else:
                encoded = self._actions.encode(tensors, Context())
            if mask is not None and not self._has_structure:
                given, encoded = encoded, self._actions.encode(tensors, Context(allowed))
                self._require_same_effect(given, encoded)
        return _like(actions, _tree.zip_leaves(_as_member, self._policy_spec, encoded))

    def decode_actions(
        self, actions: Value, mask: Value = None, observations: Value = None
    ) -> Value:
        """What the bare environment receives.

        :param actions: of the policy. Where a wrapper smooths them, the rows are one episode.
        :param mask: for ``adapt(env, mask=...)``. In a score Box, the highest allowed score wins.
        :param observations: the bare ones that the actions answer, from which ``selects=`` and
            ``each=`` know the elements. A Sequence action needs them.
        :raises ValueError: for a wrong shape or index, a NaN or an inf, a forbidden choice, or a
            mask that allows nothing.
        """
        tensors = _read(self._policy_actions.side, actions)
        allowed = self._allowed(mask, common_size(tensors), may_be_empty=False)
        context = self._context(allowed, observations, common_size(tensors))
        return self._decoded(self._policy_actions.nested(tensors), context, like=actions)

    def _context(self, allowed: Tensor | None, observations: Value, size: int) -> Context:
        """One that knows which elements these observations have."""
        context = _Episode(allowed)
        if observations is not None:
            tensors = _read(self._observations.side, observations)
            if common_size(tensors) != size:
                raise ValueError(
                    f"There are {size} actions and {common_size(tensors)} observations. Give each "
                    "action the one that it answers, without an episode's last."
                )
            with torch.no_grad():
                self._observations.encode(tensors, context)
        return context

    def _decoded(self, actions: Value, context: Context, like: Value) -> Value:
        with torch.no_grad():
            decoded = _like(like, self._actions.nested(self._actions.decode(actions, context)))
        # Each row of a OneOf is a pair of its own, and Gymnasium's batch of them is a tuple.
        host = self._actions.side.host.steps.items()
        return _tree.at_paths({path: partial(_pairs, step) for path, step in host})(decoded)

    def _require_same_effect(self, given: Value, allowed: Value) -> None:
        """Refuse the rows in which the mask has changed more than a branch that is not taken."""
        side = self._actions.side
        before, after = (
            _read_actions(side, self._decoded(y, Context(), None)) for y in (given, allowed)
        )
        for name, path in side.tensors.items():
            if len(differences := (before[name] != after[name]).nonzero()):
                row = int(differences[0, 0])
                with _tree.at(path):
                    raise ValueError(
                        f"The mask forbids {before[name][row].tolist()} in row {row}. Give each "
                        "action the mask of the observation that it answered."
                    )

    def _allowed(self, mask: Value, size: int, may_be_empty: bool) -> Tensor | None:
        if self._masking is None:
            if mask is not None:
                raise ValueError(
                    "No wrapper of this stack shows or obeys a mask. Leave mask= out, or use "
                    "gym_specs.adapt(env, mask=...)."
                )
            return None
        flat = np.ones((size, self._masking.width), bool)
        if mask is not None:
            with _tree.at(("mask",)):
                layout = self._masking.layout
                flat = as_array(layout.read_batch(mask, size))
                if not may_be_empty:
                    layout.require_actions(flat)
        return as_tensor(self._masking.translate(flat))

    # Each is made when it is needed, so that what one side cannot do leaves the other usable.

    @cached_property
    def _observations(self) -> TensorPipeline:
        return TensorPipeline("observation", self._observation_steps)

    @cached_property
    def _actions(self) -> TensorPipeline:
        return TensorPipeline("action", self._action_steps)

    @cached_property
    def _policy_actions(self) -> TensorPipeline:
        return TensorPipeline("action", Pipeline(self._policy_spec))

    def __repr__(self) -> str:
        observations, actions = self._observation_steps, self._action_steps
        return (
            f"Conversion(observations: {to_space(observations.source)} -> "
            f"{to_space(observations.target)}, actions: {to_space(actions.source)} -> "
            f"{to_space(self._policy_spec)})"
        )


class _Episode(Context):
    """The rows follow each other in one episode."""

    def state_of(self, step: StatefulStep, x: Tensor) -> Tensor:
        first, *later = x.split(1)
        states = [step.first_state(first)]
        for row in later:
            states.append(step.next_state(states[-1], row))
        return torch.cat(states)

    def last_action(self, blank: Tensor, wrapper: str) -> Tensor:
        raise TypeError(
            f"{wrapper} shows past actions, and observations alone do not tell those. Record what "
            f"it shows, and pass outside={wrapper}."
        )


def _read(side: SpecSide, batch: Value) -> Mapping[str, Tensor]:
    """The checked tensors of a batch, on the CPU."""
    arrays, _ = side.reader().batch(batch)
    return {name: as_tensor(array) for name, array in arrays.items()}


def _read_actions(side: SpecSide, batch: Value) -> Mapping[str, Tensor]:
    """As :func:`_read`, once the pairs of each OneOf are opened."""
    opened = SpecSide(side.host.output_spec(side.spec), Leafwise({}), side.tensors)
    steps = side.host.steps.items()
    opened.reader().refuse_rows(batch, spared=side.host.steps)
    return _read(opened, _tree.at_paths({path: partial(_opened, s) for path, s in steps})(batch))


def _opened(step: Step, pairs: Value) -> Value:
    return stack_rows(_tree.each_row(step.encode, pairs))


def _check_bounds(leaf: Spec, x: np.ndarray) -> None:
    if not isinstance(leaf, Numeric):
        return
    low, high = leaf._low, leaf._high
    if x.dtype.kind == "f":  # A wrapper that rescales may itself have rounded past a bound.
        slack = 4 * np.finfo(x.dtype).eps * np.maximum(abs(low), abs(high)).astype(FLOAT64)
        low, high = low - slack, high + slack
    expected = f"actions within {leaf._summary()}, so clip them if the environment does"
    require((x >= low) & (x <= high), x, expected)


def _as_member(leaf: Spec, x: Tensor) -> Tensor:
    x = x.to(leaf.dtype)
    return leaf.project(x) if is_continuous(leaf) else x


def _pairs(step: Step, opened: Value) -> tuple[Value, ...]:
    return tuple(step.decode(_tree.map_plain(as_array, opened)))


def _like(given: Value, result: Value) -> Value:
    """Tensors on the device of the first tensor that was given, or else arrays."""
    return all_to_device(result, device_of(given))
