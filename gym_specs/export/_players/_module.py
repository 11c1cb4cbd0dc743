"""A plain torch module that gives actions, or a distribution of them."""

from __future__ import annotations

from reprlib import repr as brief

import numpy as np
from gymnasium import Space
from torch import Tensor, nn
from torch.distributions import Distribution

from gym_specs import _tree
from gym_specs._arrays import Array, as_array, as_tensor, cast
from gym_specs._tensors import NUMPY_DTYPES
from gym_specs._tree import Value
from gym_specs.convert import from_space
from gym_specs.export._files import EXAMPLE_BATCH
from gym_specs.export._players._noise import Noise, sampled
from gym_specs.export._players._player import Actor, Memory, Player
from gym_specs.export._players._tracing import frozen_copy, traceable, uncompiled
from gym_specs.specs import Spec
from gym_specs.specs._internal import CategoricalBase, Numeric


class ModulePlayer(Player):
    """Calls a copy of a module in evaluation mode, and clips a Box action to its bounds."""

    def __init__(self, module: nn.Module, action_space: Space) -> None:
        spec = from_space(action_space)
        if not isinstance(spec, (Numeric, CategoricalBase)):
            raise TypeError(
                f"An actor gives one tensor, and the environment takes {action_space}. Use "
                "gym_specs.adapt(env)."
            )
        self.network, self._space, self._spec = frozen_copy(uncompiled(module)), action_space, spec
        self.name = type(self.network).__name__

    def predict(
        self, seen: Value, state: object, is_first: bool, mask: np.ndarray | None
    ) -> tuple[np.ndarray, object]:
        actions = as_array(_action_in(self.network(_as_tensors(seen))))
        _check_shape(actions, len(next(_tree.leaves(seen))[1]), self._space)
        if isinstance(self._spec, CategoricalBase):
            with _tree.at(("action",)):
                self._spec._indices.checked(actions)
        else:
            actions = actions.clip(self._spec._low, self._spec._high)
        return actions.astype(self._space.dtype), state

    def twin(self) -> ModulePlayer:
        return ModulePlayer(self.network, self._space)

    def actor(self) -> Actor:
        return _ModuleActor(frozen_copy(self.network), self._space)

    def check_answer(self, seen: Spec) -> None:
        with traceable():
            try:
                answer = self.network(seen.zero((EXAMPLE_BATCH,)))
            except Exception:  # The self-check looks for observations on which it is defined.
                return
            _check_shape(_action_in(answer), EXAMPLE_BATCH, self._space)


class _ModuleActor(Actor):
    """Gives indices in the dtype of their space, whatever the module's own is."""

    def __init__(self, module: nn.Module, space: Space) -> None:
        super().__init__(space)
        self.module, self._spec = module, from_space(space)

    def as_tensors(self, seen: Value) -> Value:
        return _as_tensors(seen)

    def _choose(
        self, observation: Value, memory: Memory, mask: Tensor | None, noise: Noise | None
    ) -> tuple[Tensor, Memory]:
        answer = self.module(observation)
        if noise is not None and not isinstance(answer, Distribution):
            raise TypeError(
                "stochastic=True needs a distribution, and the actor returns actions. Let it "
                "return a Distribution, or leave that option out."
            )
        action = _action_in(answer) if noise is None else sampled(answer, noise)
        if not isinstance(self._spec, CategoricalBase):
            return action, memory
        if action.is_floating_point():  # The mode of a Bernoulli is NaN at a tie.
            action = action.nan_to_num(0)
        return cast(action, NUMPY_DTYPES[self._spec._dtype]), memory


def _as_tensors(seen: Value) -> Value:
    # Copies, since a module may write to its input.
    return _tree.build(lambda _, leaf: as_tensor(leaf).clone(), seen)


def _action_in(answer: object) -> Tensor:
    if isinstance(answer, Distribution):
        try:
            return answer.mode
        except NotImplementedError:
            raise TypeError(
                f"The actor returns a {type(answer).__name__}, which has no mode. Let it return "
                "the deterministic action, such as tanh(mean)."
            ) from None
    if not isinstance(answer, Tensor):
        raise TypeError(
            f"An actor returns a tensor of actions or a Distribution, got {brief(answer)}. Export "
            "a module whose forward returns only that."
        )
    return answer


def _check_shape(action: Array, size: int, space: Space) -> None:
    expected = (size, *(space.shape or ()))
    if action.shape != expected:
        raise ValueError(
            f"For {size} observations, actions of {space} have the shape {expected}, and the actor "
            f"gives {tuple(action.shape)}. Return the action itself, such as the argmax of logits, "
            "or a Distribution."
        )
