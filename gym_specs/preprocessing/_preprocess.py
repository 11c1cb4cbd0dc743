"""Observations and transitions as the input of a network."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from gym_specs import _tree
from gym_specs._arrays import as_tensor
from gym_specs.convert import from_space
from gym_specs.convert._from_space import as_actions
from gym_specs.preprocessing._leaves import Options, output_shape, plan
from gym_specs.specs import Spec


def _options(normalize_images: bool, device: Any) -> Options:
    return Options(normalize_images, None if device is None else torch.device(device))


def preprocess_obs(
    obs: Any, observation_space: Any, normalize_images: bool = True, *, device: Any = None
) -> Any:
    """Tensors for a network, in the space's nesting and order, with any leading axes kept.

    Numbers become float32, images are divided by their upper bound, indices become one-hot, and
    text becomes int64 ids padded with 0. A graph stays a ``GraphInstance``, a ``OneOf`` becomes
    ``(one_hot, branch_0, branch_1, ...)``, and other objects pass through.
    ``observation_space`` is a space, a spec, or plain dicts and tuples of them.

    This plans anew at each call, since spaces can change. :class:`Preprocessor` plans once.

    >>> preprocess_obs((0, 0.5), (gym.spaces.Discrete(3, start=-1), Bounded(0, 1)))
    (tensor([0., 1., 0.]), tensor(0.5000))
    """
    return plan(from_space(observation_space), _options(normalize_images, device))(obs)


class Preprocessor(nn.Module):
    """:func:`preprocess_obs` for one space, planned once."""

    def __init__(
        self, observation_space: Any, normalize_images: bool = True, *, device: Any = None
    ) -> None:
        super().__init__()
        self._spec, self._options = (
            from_space(observation_space),
            _options(normalize_images, device),
        )
        self._plan = plan(self._spec, self._options)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """A given device follows ``to``. Without one, results stay where the inputs are."""
        if self._options.device is not None:
            device = fn(torch.empty(0, device=self._options.device)).device
            self._options = self._options._replace(device=device)
            self._plan = plan(self._spec, self._options)
        return self

    def forward(self, obs: Any) -> Any:
        """The preprocessed observation, or batch of them."""
        return self._plan(obs)


def preprocess_transition(
    observation_space: Any,
    action_space: Any,
    state: Any,
    action: Any,
    next_state: Any,
    done: Any,
    device: Any = None,
    scale: bool = False,
) -> tuple[Any, Any, Any, Tensor]:
    """A batch of transitions as float tensors, for a reward model or a discriminator.

    ``scale=True`` divides images by their upper bound. The four batch sizes must agree.
    """
    options = _options(scale, device)
    observed, acted = from_space(observation_space), as_actions(action_space)
    with _tree.at(("done",)):
        flags = as_tensor(done).to(options.device, torch.float32)

    def prepare(name: str, spec: Spec, value: Any) -> Any:
        with _tree.at((name,)):
            result = plan(spec, options)(value)
            _tree.zip_leaves(check_batch_size, spec, result)
        return result

    def check_batch_size(leaf: Spec, result: Any) -> None:
        shape = output_shape(leaf)
        if shape is not None:
            size = tuple(result.shape[: result.ndim - len(shape)][:1])
        elif isinstance(result, list):
            size = (len(result),)
        else:
            return
        if size != flags.shape[:1]:
            raise ValueError(
                f"The batch size is {list(size)}, but that of done is {list(flags.shape[:1])}. "
                "Give all four the same leading axis."
            )

    return (
        prepare("state", observed, state),
        prepare("action", acted, action),
        prepare("next_state", observed, next_state),
        flags,
    )
