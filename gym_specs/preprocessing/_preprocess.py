"""Observations and transitions as the input of a network."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from gym_specs import _tree
from gym_specs._arrays import as_tensor
from gym_specs._tree import Value
from gym_specs.convert import from_space
from gym_specs.convert._internal import as_actions
from gym_specs.preprocessing._cache import plan_for
from gym_specs.preprocessing._leaves import Options, output_shape, plan, warn_of_untagged_images
from gym_specs.specs import Spec
from gym_specs.specs._internal import Device, Numbers, SpaceLike


def preprocess_obs(
    obs: Value,
    observation_space: SpaceLike,
    normalize_images: bool = True,
    *,
    device: Device = None,
) -> Value:
    """Turn an observation into tensors for a network.

    Numbers become float32, images are divided by their upper bound, indices become one-hot, and
    text becomes int64 ids padded with 0. A graph stays a ``GraphInstance``, a ``OneOf`` becomes
    ``(one_hot, branch_0, branch_1, ...)``, and other objects pass through. Leaves that are tagged
    "id", "angle" or "nullable" become what :doc:`tables` says.

    The plan for a space is kept, and made anew when the space or its tags have changed.

    :param obs: one observation, or a batch with any leading axes, as arrays or tensors.
    :param observation_space: a space, a spec, or plain dicts and tuples of them.
    :param normalize_images: False leaves images undivided.
    :param device: where the results go. By default they stay where ``obs`` is.
    :returns: tensors in the space's nesting and order, with the leading axes kept.
    :raises ValueError: for a wrong key, shape, index or character. A Box's bounds are not checked.
    :raises TypeError: for the wrong kind of object.

    >>> preprocess_obs((0, 0.5), (gym.spaces.Discrete(3, start=-1), Bounded(0, 1)))
    (tensor([0., 1., 0.]), tensor(0.5000))
    """
    return plan_for(observation_space, normalize_images, device)(obs)


class Preprocessor(nn.Module):
    """:func:`preprocess_obs` as a module, for the space as it is now.

    It does not look at the space again, so it is the faster of the two, and it can be exported.

    :param observation_space: a space, a spec, or plain dicts and tuples of them.
    :param normalize_images: False leaves images undivided.
    :param device: where the results go; it follows ``to``. By default they stay with the input.
    :raises TypeError: if ``observation_space`` is none of those.
    """

    def __init__(
        self, observation_space: SpaceLike, normalize_images: bool = True, *, device: Device = None
    ) -> None:
        super().__init__()
        self._spec = from_space(observation_space)
        self._options = Options.of(normalize_images, device)
        warn_of_untagged_images(self._spec, self._options)
        self._plan = plan(self._spec, self._options)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Preprocessor:
        """The hook behind ``to``. There are no tensors to move, so it only updates the device."""
        if self._options.device is not None:
            device = fn(torch.empty(0, device=self._options.device)).device
            self._options = self._options._replace(device=device)
            self._plan = plan(self._spec, self._options)
        return self

    def forward(self, obs: Value) -> Value:
        """Preprocess an observation.

        :param obs: one observation, or a batch with any leading axes.
        :returns: what :func:`preprocess_obs` gives.
        :raises ValueError: for a wrong key, shape, index or character.
        """
        return self._plan(obs)


def preprocess_transition(
    observation_space: SpaceLike,
    action_space: SpaceLike,
    state: Value,
    action: Value,
    next_state: Value,
    done: Numbers,
    device: Device = None,
    scale: bool = False,
) -> tuple[Value, Value, Value, Tensor]:
    """Turn a batch of transitions into float tensors, for a reward model or a discriminator.

    :param observation_space: the space or spec of ``state`` and ``next_state``.
    :param action_space: the space or spec of ``action``.
    :param state: a batch of observations.
    :param action: a batch of actions. Indices become one-hot.
    :param next_state: the observations that followed.
    :param done: one flag for each transition.
    :param device: where the results go. By default they stay where the inputs are.
    :param scale: True divides images by their upper bound.
    :returns: ``state``, ``action``, ``next_state`` and ``done``, preprocessed.
    :raises ValueError: as :func:`preprocess_obs`, or if the four batch sizes differ.
    """
    options = Options.of(scale, device)
    observed, acted = from_space(observation_space), as_actions(action_space)
    warn_of_untagged_images(observed, options)
    with _tree.at(("done",)):
        flags = as_tensor(done).to(options.device, torch.float32)

    def prepare(name: str, spec: Spec, value: Value) -> Value:
        with _tree.at((name,)):
            result = plan(spec, options)(value)
            _tree.zip_leaves(partial(_check_batch_size, flags.shape[:1]), spec, result)
        return result

    return (
        prepare("state", observed, state),
        prepare("action", acted, action),
        prepare("next_state", observed, next_state),
        flags,
    )


def _check_batch_size(expected: tuple[int, ...], leaf: Spec, result: Value) -> None:
    """Compare the first axis of a preprocessed leaf, where it shows one, with that of ``done``."""
    shape = output_shape(leaf)
    if shape is not None:
        batch = tuple(result.shape[: result.ndim - len(shape)])
    elif isinstance(result, list):
        batch = (len(result),)
    else:
        return
    if batch[:1] != expected:
        raise ValueError(
            f"The batch size is {list(batch[:1])}, but that of done is {list(expected)}. "
            "Give all four the same leading axis."
        )
