"""A model or a policy of SB3. They are known by their methods, since nothing here imports SB3."""

from __future__ import annotations

import copy
import inspect
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gym_specs import _tree
from gym_specs._arrays import Array, Constants
from gym_specs._host._masks import MASK_KEY
from gym_specs._tree import Value
from gym_specs.convert import from_space
from gym_specs.convert._internal import is_sb3, packing_of
from gym_specs.export._noise import Noise, sampled
from gym_specs.export._policy import Actor, Memory, Predictor
from gym_specs.export._tracing import frozen_copy, uncompiled
from gym_specs.pipeline.actions import MaskLayout


class Sb3Predictor(Predictor):
    """Asks the ``predict`` of a model or of a bare policy, which a subclass may override."""

    network: Any

    def __init__(self, predictor: Any) -> None:
        self._predictor, self._is_bare = predictor, isinstance(predictor, nn.Module)
        self.network = uncompiled(predictor if self._is_bare else predictor.policy)
        self.name = type(self.network if self._is_bare else predictor).__name__
        self.takes_mask = "action_masks" in inspect.signature(self.network.predict).parameters
        self.is_recurrent = "lstm_states" in inspect.signature(self.network._predict).parameters
        extractor = getattr(self.network, "pi_features_extractor", None)
        self.unread_keys = getattr(extractor, "_unread_keys", ())

    def predict(
        self, seen: Value, state: object, is_first: bool, mask: np.ndarray | None
    ) -> tuple[np.ndarray, object]:
        mask = _shown_mask(self.network, seen) if mask is None and self.takes_mask else mask
        masks = {} if mask is None else {"action_masks": mask}
        starts = np.full(len(next(_tree.leaves(seen))[1]), is_first)
        return self._predictor.predict(seen, state, starts, deterministic=True, **masks)

    def twin(self) -> Sb3Predictor:
        if self._is_bare:
            return Sb3Predictor(self.frozen_policy())
        model = copy.copy(self._predictor)
        model.policy = self.frozen_policy()
        return Sb3Predictor(model)

    def actor(self) -> Actor:
        return _Sb3Actor(self.frozen_policy(), self.takes_mask, self.is_recurrent)

    def frozen_policy(self) -> Any:
        policy: Any = frozen_copy(self.network)
        policy.set_training_mode(False)
        return policy


class _Sb3Actor(Actor):
    """Calls the ``_predict`` of a copy of a policy, so whatever a subclass overrides is kept."""

    def __init__(self, policy: Any, takes_mask: bool, is_recurrent: bool) -> None:
        super().__init__(policy.action_space)
        if is_recurrent:
            layers, _, width = policy.lstm_hidden_state_shape
            self.memory_shapes = [(layers, width)] * 2
            policy._process_sequence = _process_one_step
        self.policy, self._takes_mask = policy, takes_mask
        if takes_mask:
            self._segments = MaskLayout(from_space(policy.action_space)).segments()

    def as_tensors(self, seen: Value) -> Value:
        return self.policy.obs_to_tensor(seen)[0]

    def _choose(
        self, observation: Value, memory: Memory, mask: Tensor | None, noise: Noise | None
    ) -> tuple[Tensor, Memory]:
        mask = _shown_mask(self.policy, observation) if mask is None and self._takes_mask else mask
        options: dict[str, Any] = {"action_masks": mask} if self._takes_mask else {}
        if self.memory_shapes:
            options["lstm_states"] = tuple(part.transpose(0, 1).contiguous() for part in memory)
            options["episode_starts"] = memory[0].new_zeros(memory[0].shape[0])
        if noise is None:
            answer = self.policy._predict(observation, deterministic=True, **options)
        else:
            answer = self._distribution(observation, options)
        if self.memory_shapes:
            answer, states = answer
            memory = tuple(part.transpose(0, 1).detach() for part in states)
        action = answer if noise is None else _sampled(answer, noise)
        if mask is not None:  # Logits that have overflowed would let a forbidden option win.
            indices = action.reshape(mask.shape[0], -1).long()
            action = (
                self._segments.mask_indices(indices, mask).reshape(action.shape).to(action.dtype)
            )
        return action, memory

    def _distribution(self, observation: Value, options: dict[str, Any]) -> Any:
        """SB3's, and for a recurrent policy also the next state."""
        if hasattr(self.policy, "get_distribution"):
            return self.policy.get_distribution(observation, **options)
        actor = getattr(self.policy, "actor", None)
        if actor is None or not hasattr(actor, "get_action_dist_params"):
            raise TypeError(
                f"stochastic=True needs a distribution, and {type(self.policy).__name__} has none. "
                "Leave that option out."
            )
        mean, log_std, more = actor.get_action_dist_params(observation)
        return actor.action_dist.proba_distribution(mean, log_std, **more)

    def _into_bounds(self, action: Tensor, bounds: Constants) -> Tensor:
        if not self.policy.squash_output:
            return super()._into_bounds(action, bounds)
        fixed = bounds.like(action)
        return fixed.low + 0.5 * (action + 1.0) * fixed.width


def _shown_mask(policy: Any, observation: Value) -> Array | None:
    """The flags that ``adapt`` has put into the newest frame of a batch, if it has."""
    if not packing_of(policy.action_space).get("masked"):
        return None
    leaf, width = observation[MASK_KEY], int(policy.action_space.n)
    return leaf.reshape(leaf.shape[0], -1)[:, -width:] > 0


def _sampled(distribution: Any, noise: Noise) -> Tensor:
    """gSDE holds its marginal Gaussian, and MaskablePPO a list under another name."""
    inner = getattr(distribution, "distributions", None) or distribution.distribution
    action = sampled(inner, noise)
    is_squashed = is_sb3(distribution, "SquashedDiagGaussianDistribution")
    return action.tanh() if is_squashed or getattr(distribution, "bijector", None) else action


def _process_one_step(
    features: Tensor, lstm_states: Memory, episode_starts: Tensor, lstm: nn.Module
) -> tuple[Tensor, Memory]:
    """RecurrentPPO's ``_process_sequence`` without its branch on ``episode_starts``.

    The cells are written out, since torch 2.9 exports the state of ``nn.LSTM`` in a wrong shape.
    """
    if not isinstance(lstm, nn.LSTM):
        output, lstm_states = lstm(features.unsqueeze(0), lstm_states)
        return output[0], lstm_states
    hiddens, cells = [], []
    for layer in range(lstm.num_layers):
        hidden, cell = (part[layer] for part in lstm_states)
        gates = _linear(lstm, f"ih_l{layer}", features) + _linear(lstm, f"hh_l{layer}", hidden)
        admit, forget, new, show = gates.chunk(4, dim=1)
        cells.append(forget.sigmoid() * cell + admit.sigmoid() * new.tanh())
        features = show.sigmoid() * cells[-1].tanh()
        hiddens.append(features)
    return features, (torch.stack(hiddens), torch.stack(cells))


def _linear(lstm: nn.LSTM, name: str, x: Tensor) -> Tensor:
    weight, bias = getattr(lstm, f"weight_{name}"), getattr(lstm, f"bias_{name}", None)
    return nn.functional.linear(x, weight, bias)
