"""The wrappers that make an image grey or resize it, as steps."""

from __future__ import annotations

from typing import Any

import numpy as np

from gym_specs._tree import Value
from gym_specs.export._readers._reading import Reader, Reading, dtype_of, stateless, whole
from gym_specs.export._steps._images import BYTES, Grey, Resize
from gym_specs.pipeline import AddAxis, Chain, Step
from gym_specs.specs import Spec

_GYMNASIUMS_GREY = Grey((0.2125, 0.7154, 0.0721))
# OpenCV's weights have 15 bits, and it rounds to the nearest.
_OPENCVS_GREY = Grey((9798 / 2**15, 19235 / 2**15, 3735 / 2**15), 0.5)


def _grayscale_observation(wrapper: Any, spec: Spec) -> Reading:
    steps = (_GYMNASIUMS_GREY, AddAxis(0)) if wrapper.keep_dim else (_GYMNASIUMS_GREY,)
    return Reading(whole(*steps), stateless(wrapper.observation))


def _resize_observation(wrapper: Any, spec: Spec) -> Reading:
    return _up_to_a_level(wrapper, Resize(spec._shape, wrapper.shape))


def _warp_frame(wrapper: Any, spec: Spec) -> Reading:
    if dtype_of(spec) != BYTES or spec._shape[2:] != (3,):
        raise TypeError(
            f"An agent reproduces WarpFrame on RGB bytes, got {spec._summary()}. Pass "
            "outside=WarpFrame."
        )
    resize = Resize(spec._shape[:2], (wrapper.height, wrapper.width))
    return _up_to_a_level(wrapper, _OPENCVS_GREY, resize, AddAxis(0))


def _up_to_a_level(wrapper: Any, *steps: Step) -> Reading:
    """OpenCV rounds otherwise. So the self-check goes on with our image, if that is near enough."""

    def observe(image: Value) -> np.ndarray:
        ours, theirs = Chain(steps).encode(image), wrapper.observation(image)
        if ours.shape != theirs.shape or abs(ours.astype(int) - theirs).max() > 1:
            name = type(wrapper).__name__
            raise ValueError(
                f"The self-check failed, so no file was written: this OpenCV's {name} is more than "
                f"one level from the agent's. Pass outside={name}."
            )
        return ours

    return Reading(whole(*steps), stateless(observe))


IMAGE_READERS: dict[str, Reader] = {
    "gymnasium.GrayscaleObservation": _grayscale_observation,
    "gymnasium.ResizeObservation": _resize_observation,
    "stable_baselines3.WarpFrame": _warp_frame,
}
