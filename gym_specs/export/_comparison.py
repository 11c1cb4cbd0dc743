"""The self-check of an export: the comparison with ``predict``."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from reprlib import repr as brief
from typing import TypeVar

import numpy as np
import torch
from torch import nn

from gym_specs import _tree
from gym_specs._arrays import FLOAT64, as_array, as_tensor
from gym_specs._tree import Value
from gym_specs.export._policy import Actor, Predictor
from gym_specs.export._tracing import traceable

# Two runtimes round differently, by about this share of a number. Where that decides a near-tie,
# the answer of predict itself changes when its weights move by as much.
ROUNDING = 1e-5
# A pretrained model is deep, and a policy's scaler magnifies the rounding of a feature that was
# constant in training a thousandfold.
ROUNDING_BEHIND_PRETRAINED = 1e-3
SHAKES = 16
# How far the numbers of each try lie above the point that is nearest to 0. None sets no limit.
_REACHES = (None, 10.0, 3.0, 1.0, 0.1, 0.0)

Drawn = TypeVar("Drawn")
# A batch of observations as the model sees them, and the ``action_masks=`` of its ``predict``.
Question = tuple[Value, np.ndarray | None]


def draw_where_defined(
    actor: Actor,
    draw: Callable[[float | None], Drawn],
    questions: Callable[[Drawn], list[Question]],
) -> Drawn:
    """The first ``draw(reach)`` whose questions the policy itself answers, with finite numbers.

    A network need not be defined on all of a Box, as an embedding or a logarithm is not. A sample
    from elsewhere proves nothing about the export.
    """
    for reach in _REACHES:
        drawn = draw(reach)
        asked = questions(drawn)
        try:
            for seen, mask in asked:
                _require_an_answer(actor, seen, mask)
        except Exception as error:  # A user's network may raise anything.
            cause = error
        else:
            return drawn
    raise ValueError(
        "The self-check failed, so no file was written: the policy itself fails on the sampled "
        "observations, and on the one nearest to 0. Look for NaN in the weights and the "
        f"statistics, and declare the bounds that the networks need. The cause: {cause}"
    ) from cause


def _require_an_answer(actor: Actor, seen: Value, mask: np.ndarray | None) -> None:
    """The actor stands in for ``predict``, where a choice hides NaN and a GPU may never recover."""
    memory = tuple(torch.zeros(1, *shape) for shape in actor.memory_shapes)
    with traceable():
        action, _, scores = actor.with_scores(
            actor.as_tensors(seen), memory, None if mask is None else as_tensor(mask)
        )
    if not action.isfinite().all() or any(part.isnan().any() for part in scores):
        raise ValueError("Its answer is not finite.")


def check_against_predict(
    actions: list[Value],
    predictor: Predictor,
    play: Callable[[Predictor], list[Value]],
    what: str = "the action",
    rounding: float = ROUNDING,
) -> None:
    """Raise unless an export's ``actions`` are those of ``play(predictor)``, up to rounding.

    A number that differs is excused only as far as the answer of ``play`` moves when the weights
    of its twin are shaken.
    """
    with left_as_it_is(predictor.network):
        # A GPU may multiply in TF32, whose rounding is a hundred times as coarse.
        is_on_cpu = all(weight.is_cpu for weight in predictor.network.parameters())
        expected = play(predictor if is_on_cpu else predictor.twin())
        ours, theirs = _numbers(actions), _numbers(expected)
        if [part.shape for part in ours] != [part.shape for part in theirs]:
            raise _disagreement(what, actions[0], expected[0])
        rounding_of = partial(_rounding_of, rounding)
        slack = [np.maximum(*map(rounding_of, pair)) for pair in zip(ours, theirs, strict=True)]
        rng = np.random.default_rng(0)
        for _ in range(SHAKES):
            if _first_difference(ours, theirs, slack) is None:
                return
            twin = predictor.twin()
            _shake_weights(twin.network, rounding, rng)
            shaken = _numbers(play(twin))
            for position, (moved, still) in enumerate(zip(shaken, theirs, strict=True)):
                if moved.shape == still.shape:
                    movement = abs(moved.astype(FLOAT64) - still) + rounding_of(still)
                    slack[position] = np.maximum(slack[position], movement)
    if (first := _first_difference(ours, theirs, slack)) is not None:
        raise _disagreement(what, ours[first].tolist(), theirs[first].tolist())


def _numbers(actions: list[Value]) -> list[np.ndarray]:
    leaves = (sorted(_tree.leaves(action), key=lambda pair: str(pair[0])) for action in actions)
    arrays = (as_array(leaf) for action in leaves for _, leaf in action)
    # The score of a forbidden option may be infinite, and infinities have no difference.
    return [np.nan_to_num(array, nan=np.nan) for array in arrays]


def _rounding_of(rounding: float, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind != "f":
        return np.zeros(values.shape)
    share = max(rounding, float(np.finfo(values.dtype).eps))
    return share * (1 + abs(values.astype(FLOAT64)))


def _first_difference(
    ours: list[np.ndarray], theirs: list[np.ndarray], slack: list[np.ndarray]
) -> int | None:
    for position, (a, b, allowed) in enumerate(zip(ours, theirs, slack, strict=True)):
        if not (abs(a.astype(FLOAT64) - b) <= allowed).all():
            return position
    return None


def _disagreement(what: str, ours: Value, theirs: Value) -> ValueError:
    return ValueError(
        f"The self-check failed, so no file was written: the export gives {what} {brief(ours)} "
        f"where predict and the wrappers give {brief(theirs)}. Look for NaN weights, for an "
        "overridden predict (override the policy's _predict instead), and for a network that "
        "draws random numbers or keeps a state. If only .onnx fails, torch mistranslates an "
        "operation: use .pt2."
    )


def _shake_weights(network: nn.Module, amount: float, rng: np.random.Generator) -> None:
    """Move each weight at random, by about ``amount`` of its size."""
    for parameter in network.parameters():
        if parameter.is_floating_point():
            noise = torch.as_tensor(rng.standard_normal(parameter.shape), dtype=parameter.dtype)
            parameter.data += amount * noise * parameter.data.abs().clamp(min=0.1)


@contextmanager
def left_as_it_is(network: nn.Module) -> Iterator[None]:
    """``predict`` switches the policy to evaluation, perhaps in the middle of training."""
    modes = {module: module.training for module in network.modules()}
    try:
        with traceable():
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode
