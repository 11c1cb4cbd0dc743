"""The wrapper for an action of weights that sum to 1."""

from __future__ import annotations

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from gym_specs import _tree
from gym_specs._arrays import as_array, check_shape
from gym_specs._tree import Key, Value
from gym_specs.convert import action_spec, to_space
from gym_specs.convert._internal import is_batch
from gym_specs.pipeline import Leafwise, Pipeline
from gym_specs.pipeline.actions import Simplex, is_continuous
from gym_specs.wrappers._shell import ActionShell


class SimplexAction(ActionShell):
    """Shows a Box in [-1, 1], and gives the environment weights from 0 up that sum to 1.

    They are the weights nearest to the agent's scores. So a weight can be exactly 0, and a score
    that leads by 1 or more gets all of it. Of a Box with several axes, each last one sums to 1.

    :param env: an environment that takes a Box of floats whose bounds include 0 and 1.
    :param part: the path of that Box, if the action has other parts too.
    :raises TypeError: for another space, or for a batch, which takes ``adapt(env, simplex=...)``.
    :raises ValueError: for narrower bounds, and from ``step`` for scores that are not finite.

    >>> env = gym.make("Pendulum-v1")
    >>> env.action_space = gym.spaces.Box(0, 1, (3,))
    >>> SimplexAction(env).action([0.5, 0.0, -1.0])
    array([0.75, 0.25, 0.  ], dtype=float32)
    """

    __module__ = "gym_specs.wrappers"

    def __init__(self, env: gym.Env, part: Key = None) -> None:
        if is_batch(env):
            raise TypeError("SimplexAction takes one environment. Use adapt(batch, simplex=True).")
        super().__init__(env)
        action = action_spec(env)
        self._path = () if part is None else _tree.resolve(action, part)
        RecordConstructorArgs.__init__(self, part=_tree.text(self._path) or None)
        box = _tree.get(action, self._path)
        with _tree.at(self._path):
            if not is_continuous(box) or not box.ndim or not box.shape[-1]:
                raise TypeError(
                    f"Weights are a Box of floats with an axis, got {box!r}. Name such a part."
                )
            if np.any(box._low > 0) or np.any(box._high < 1):
                raise ValueError(
                    f"A weight may be anything from 0 to 1, and this Box is {box._summary()}. "
                    "Widen its bounds."
                )
        self._shape = box._shape
        self._pipeline = Pipeline(action, [Leafwise({self._path: Simplex(box._low.dtype)})])
        self.action_space = to_space(self._pipeline.target)

    def action(self, action: Value) -> Value:
        """The action, with weights in the place of the scores."""
        with _tree.at(self._path):
            check_shape(as_array(_tree.get(action, self._path)).shape, self._shape)
        return self._pipeline.decode(action)
