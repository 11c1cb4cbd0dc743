"""The wrapper that lets an agent act in a scaler's units."""

from __future__ import annotations

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from gym_specs._tree import Value
from gym_specs.convert import action_spec
from gym_specs.convert._internal import in_the_order_of
from gym_specs.pipeline import Pipeline
from gym_specs.scalers import ObservationScaler
from gym_specs.scalers._internal import ActionScaling, ScalerLike
from gym_specs.wrappers._shell import ActionShell


class ScaleAction(ActionShell):
    """Lets the agent act in a scaler's units. It reverses the scaler, and clips to the bounds.

    The action space is [-1, 1] for min-max and quantile scalers, and otherwise the inner bounds,
    transformed. A later change of the statistics changes the actions, and not the space. A feature
    that such a range scaler holds to be constant stays at that constant, whatever the action.

    :param env: the environment.
    :param scaler: a built scaler in the nesting of the action, which is used and not copied, or
        its config. "auto" and "min_max" take the bounds of the space.
    :raises ValueError: if the scaler has no statistics or those of another shape, and from
        ``step`` for an action that has the wrong shape or is not finite.
    :raises TypeError: if a scaler stands at anything but a Box.

    >>> env = ScaleAction(gym.make("Pendulum-v1"), MinMaxObservationScaler(0, 1))
    >>> env.action(np.array([0.5]))
    array([0.75], dtype=float32)
    """

    __module__ = "gym_specs.wrappers"

    def __init__(self, env: gym.Env, scaler: ScalerLike = "auto") -> None:
        gym.ActionWrapper.__init__(self, env)
        self._scaling = ActionScaling(action_spec(env), scaler)
        RecordConstructorArgs.__init__(self, scaler=self._scaling.option)
        self.action_space = in_the_order_of(env.action_space, self._scaling.space)

    @property
    def scaler(self) -> ObservationScaler:
        """The scaler at work: the given object itself, if one was given."""
        return self._scaling.scaler

    @property
    def _pipeline(self) -> Pipeline:  # type: ignore[override]
        return self._scaling.pipeline()

    def action(self, action: Value) -> Value:
        """The environment's action for the agent's."""
        return self._scaling.decode(action)
