"""The distribution of an action, for a training loop of your own."""

from __future__ import annotations

from collections.abc import Mapping
from reprlib import repr as brief
from typing import Any

import torch
from torch import Tensor, nn

from gym_specs import _config, _tree
from gym_specs._arrays import (
    as_numbers,
    check_batch,
    common_size,
    is_readable,
    library,
    require,
    to_device,
)
from gym_specs._tree import Value
from gym_specs.convert import from_space
from gym_specs.convert._internal import (
    AnyEnv,
    require_env,
    single_action_space,
    single_observation_space,
)
from gym_specs.nn._actions._distribution import Factors
from gym_specs.nn._actions._heads import Heads
from gym_specs.nn._actions._layout import ActionLayout
from gym_specs.nn._actions._selector import Selection
from gym_specs.nn._actions._stages import output_layer
from gym_specs.nn._encoder import Encoder
from gym_specs.nn._networks._rows import Encoded
from gym_specs.pipeline.actions import SELECTED_BY
from gym_specs.specs import Spec


class ActionHead(Heads):
    """A categorical on each choice of an adapted action, and a Gaussian on each number.

    It takes every action space that :func:`~gym_specs.adapt` gives. In a score Box it writes a
    one-hot into each choice's slots. It never chooses what the mask of ``adapt(env, mask=...)``
    forbids, and with ``selects=`` never padding. A Gaussian knows no bounds: a score Box clips by
    itself, and for any other Box you clip what you hand to ``step``. It draws by ``depends=``,
    ``distinct=`` and ``each=``.

    :param env: an environment from :func:`~gym_specs.adapt`, or a vector environment of them.
    :param in_features: the size of the latent features that it is called with.
    :param ordinal: the choices are ordered levels. Their logits are then the cumulative sums of
        the layer's outputs, so that neighbours learn together.
    :param encoder: for ``selects=`` and ``each=``, the encoder whose embeddings it will score. It
        is only measured, and does not become a part of the head.
    :ivar action_space: the space of one action.
    :ivar log_std: the parameter with the logarithm of each number's spread, or None.
    :raises TypeError: for an action space that needs :func:`~gym_specs.adapt`.
    :raises ValueError: for ``ordinal=True`` without a choice, ``selects=`` without ``encoder``, or
        if a wrapper has removed the mask's leaf.

    >>> head = nn.ActionHead(adapt(gym.make("CartPole-v1")), in_features=8)
    >>> head(torch.zeros(3, 8))
    Factors(batch_shape=(3,), event_shape=(), options=[2], numbers=0)
    """

    __module__ = "gym_specs.nn"  # Pickles name this class.

    def __init__(
        self,
        env: AnyEnv,
        in_features: int,
        ordinal: bool = False,
        *,
        encoder: Encoder | None = None,
    ) -> None:
        super().__init__()
        require_env(env)
        observation_space, action_space = single_observation_space(env), single_action_space(env)
        self.in_features = _config.integer("in_features", in_features, 1)
        self.action_space = action_space
        self._layout = ActionLayout(observation_space, action_space)
        self._layout.require_obeyed()
        self.ordinal = self._layout.checked_ordinal(ordinal)
        observation = from_space(observation_space)
        selections = _selections(observation, encoder)
        #: The shape of each leaf that says what is allowed, by its key.
        self._masks = {found.mask: (found.length,) for found in selections if found.mask}
        if self._layout.is_masked:
            self._masks[self._layout.key] = _tree.get(observation, (self._layout.key,))._shape
        self.linear = output_layer(in_features, self._plain_columns(self._layout, selections))
        numbers = self._layout.free.segments.numbers
        self.log_std = nn.Parameter(torch.zeros(numbers)) if numbers else None
        self._add_heads(self._layout, selections, in_features)
        self._needs_embeddings = bool(selections)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_event_shape" in state:  # A pickle of 0.3.0.
            self._layout.shape = vars(self).pop("_event_shape")
            self._needs_embeddings = self.selector is not None

    def forward(
        self, latent: Tensor, observations: Value = None, embeddings: list[Encoded] | None = None
    ) -> Factors:
        """The distribution of the actions, with the ``batch_shape`` ``(B,)``.

        :param latent: ``(B, in_features)``.
        :param observations: the batch that ``latent`` was made from. Only its masks are read.
        :param embeddings: for ``selects=`` and ``each=``, the second result of
            :meth:`Encoder.with_embeddings`.
        :raises ValueError: for a missing mask or a wrong shape, with its path, and for NaN.
        """
        with _tree.at(("latent",)):
            if not isinstance(latent, Tensor):
                raise TypeError(f"Expected a tensor, got {brief(latent)}.")
            check_batch(latent.shape, (self.in_features,))
        masks = {key: self._mask_in(observations, key, latent.device) for key in self._masks}
        common_size({"latent": latent, **masks})
        if self._needs_embeddings and embeddings is None:
            raise ValueError(
                "selects= and each= need the embedding of each element. Take features, embeddings "
                "= encoder.with_embeddings(observations), and pass those as the third argument."
            )
        return self._factors(self._layout, self.linear, latent, masks, embeddings or [])

    def _mask_in(self, observations: Value, key: str, device: torch.device) -> Tensor:
        with _tree.at((key,)):
            if not isinstance(observations, Mapping) or key not in observations:
                got = list(observations) if isinstance(observations, Mapping) else observations
                raise ValueError(
                    f"This mask is missing from the observations, got {brief(got)}. Pass the batch "
                    "as the adapted environment shows it, as in head(latent, observations)."
                )
            mask = as_numbers(observations[key])
            check_batch(mask.shape, self._masks[key])
            if is_readable(mask):  # Any other number is read as > 0, as VecNormalize needs it.
                require(library(mask).isfinite(mask), mask, "flags of 0 and 1, not logits")
        return to_device(mask, device)


def _selections(observation: Spec, encoder: Encoder | None) -> list[Selection]:
    if not any(SELECTED_BY in leaf.meta for _, leaf in _tree.leaves(observation)):
        return []
    selections = encoder._selections() if isinstance(encoder, Encoder) else []
    if not selections:
        raise ValueError(
            "This environment has selects= or each=, so the head scores the embeddings of an "
            "encoder. Pass encoder=, an nn.Encoder of the same environment."
        )
    return selections
