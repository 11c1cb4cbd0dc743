"""Where the action mask of an exported agent goes."""

from __future__ import annotations

from dataclasses import dataclass

import gymnasium as gym
import numpy as np

from gym_specs import _tree
from gym_specs._arrays import BOOL, Array, as_numbers
from gym_specs._host._methods import METHOD
from gym_specs._host._spaces import Config
from gym_specs.agent._internal import MASK, Port
from gym_specs.convert import action_spec
from gym_specs.convert._internal import is_batch, layers, single_action_space, spec_to_config
from gym_specs.export._layers import Layer
from gym_specs.export._stack import Stack
from gym_specs.pipeline.actions import MaskLayout, MaskTranslation
from gym_specs.wrappers import ObserveMask, ReadMask
from gym_specs.wrappers._internal import PackingShell


class Masking:
    """The way of a mask through a stack of wrappers, for an agent that acts without them.

    :ivar spec: the action spec for which the environment gives its masks.
    :ivar key: the path of the observation that holds the mask, or None.
    :ivar source: the name under which the environment gives it.
    :ivar width: the number of flags in the flat mask of ``spec``.
    """

    def __init__(self, env: gym.Env) -> None:
        self.spec, self.key, self.source = action_spec(env), None, METHOD
        #: Whether training read it strictly, as ``mask=`` of ``adapt`` does.
        self.is_checked = any(isinstance(wrapper, ReadMask) for wrapper in layers(env))
        self._translations: list[MaskTranslation] = []
        for wrapper in layers(env):
            if isinstance(wrapper, PackingShell):
                self.spec = wrapper._pipeline.source
                self._translations.insert(0, MaskTranslation(wrapper._pipeline))
            elif isinstance(wrapper, ReadMask):
                self.spec, self.key, self.source = action_spec(wrapper), wrapper.key, wrapper._name
                break
        self._layout = MaskLayout(self.spec)
        self.width = self._layout.width

    def translate(self, mask: Array) -> Array:
        """The flags of the adapted action, from flat masks with any leading axes."""
        allowed = as_numbers(mask) != 0
        for translation in self._translations:
            allowed = translation(allowed)
        return allowed

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """A random flat mask that allows some action."""
        segments = self._layout.segments()
        kept = segments.one_hot(rng.integers(segments.options))
        return kept | (rng.random(self.width) < 0.5)


@dataclass(frozen=True)
class MaskWays:
    """The ways from the environment's mask to those who obey it. At least one exists.

    :ivar to_observation: to the leaf that ``ObserveMask`` adds, and to the scores that it holds.
    :ivar to_policy: to the ``action_masks=`` of MaskablePPO's ``predict``.
    """

    to_observation: Masking | None
    to_policy: Masking | None

    @staticmethod
    def of(stack: Stack, policy_takes_mask: bool = False) -> MaskWays | None:
        """The ways in a stack, or None if nothing in it obeys a mask."""
        observer = next((w for w in stack.layers[1:] if isinstance(w, ObserveMask)), None)
        to_observation = None if observer is None else Masking(observer)
        to_policy = _way_to_policy(stack) if policy_takes_mask else None
        return MaskWays(to_observation, to_policy) if to_observation or to_policy else None

    @property
    def start(self) -> Masking:
        """One of them, for the form in which the environment gives its masks."""
        way = self.to_observation or self.to_policy
        assert way is not None
        return way

    def key_in(self, stack: Stack) -> _tree.Path | None:
        """The path at which the bare observation holds the mask, if it does."""
        return (
            self.start.key
            if self.start.key in dict(_tree.nodes(stack.observations.source))
            else None
        )

    def describe(self, stack: Stack) -> Config:
        """The manifest's entry."""
        return {
            **Port(MASK, (self.start.width,), BOOL).to_config(),
            "spec": spec_to_config(self.start.spec),
            "key": self.key_in(stack),
            "source": self.start.source,
            "loose": self.to_observation is None and not self.start.is_checked,
        }


def _way_to_policy(stack: Stack) -> Masking | None:
    start, *wrappers = stack.layers
    as_it_is = Masking(_Acting(single_action_space(stack.layers[-1])))
    for wrapper in reversed(wrappers):
        if isinstance(wrapper, gym.Wrapper) and hasattr(wrapper, METHOD):
            is_ours = isinstance(wrapper, (ObserveMask, PackingShell, ReadMask))
            way = Masking(wrapper) if is_ours else as_it_is
            is_adapted = not way.is_checked and _gives(start, as_it_is.width, way.width)
            return as_it_is if is_adapted else way
    if isinstance(start, gym.Env) and not is_batch(start):
        try:
            start.get_wrapper_attr(METHOD)
        except AttributeError:  # It was trained with use_masking=False.
            return None
    return as_it_is


def _gives(env: Layer, adapted_width: int, own_width: int) -> bool:
    """Whether an environment's own masks are those of the adapted action already."""
    if adapted_width == own_width or not isinstance(env, gym.Env):
        return False
    try:
        return np.size(env.get_wrapper_attr(METHOD)()) == adapted_width
    except Exception:  # Before a reset, its method may raise anything.
        return not own_width


class _Acting(gym.Env):
    """Stands for a layer whose own masks reach the policy as they are."""

    def __init__(self, action_space: gym.Space) -> None:
        self.action_space = action_space
