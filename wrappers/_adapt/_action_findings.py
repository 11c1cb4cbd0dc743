"""What stock SB3 would refuse or misread in an action, and what ``adapt`` makes of it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gym_specs import _tree
from gym_specs.pipeline import Pipeline
from gym_specs.pipeline.actions import PackNumbers, PackScores, opened
from gym_specs.specs import Spec
from gym_specs.specs._internal import Numeric
from gym_specs.wrappers._action_forms import (
    DEFAULT_LEVELS,
    Form,
    action_pipeline,
    can_be_rescaled,
    changes_nothing,
    packed_space,
)
from gym_specs.wrappers._adapt._algorithms import FORMS, known_name

_SPEC_POLICY = "model = {}(sb3.SpecPolicy, env, policy_kwargs=sb3.policy_kwargs(env))"


class ActionReport(NamedTuple):
    """What an action becomes for an algorithm, and the code that does it; or why it cannot."""

    algorithm: str
    space: str | None
    lines: list[str]
    problem: str | None


def describe_action(
    action: Spec, name: str, num_intervals: int | list[int] | None = None
) -> ActionReport:
    """The report for the algorithm of this name, in any case.

    If a Box lacks bounds, the line has an example of ``action_bounds=``, and ``problem`` says so.

    :raises ValueError: for an unknown name.
    """
    algorithm = known_name(name)
    form, problem, bounds = FORMS[algorithm], None, None
    levels = DEFAULT_LEVELS if num_intervals is None else num_intervals
    try:
        pipeline = action_pipeline(action, form, levels)
    except (TypeError, ValueError) as error:
        problem, bounds = str(error), _example_bounds(action)
        try:
            pipeline = action_pipeline(action, form, levels, bounds)
        except (TypeError, ValueError) as remaining:
            return ActionReport(algorithm, None, [], str(remaining))
    lines = [_adapt_line(algorithm, bounds, num_intervals)]
    if algorithm in ("PPO", "A2C", "TRPO") and isinstance(pipeline.steps[-1], PackScores):
        lines.append(_SPEC_POLICY.format(algorithm))
    is_kept = changes_nothing(pipeline) and pipeline.source.ndim > 1
    space = f"{action._summary()}, as it is" if is_kept else repr(packed_space(pipeline))
    return ActionReport(algorithm, space, lines, problem)


def action_findings(action: Spec, algorithm: str | None = None) -> Iterator[tuple[str, list[str]]]:
    """Each problem that an action has with this algorithm, or with any, and lines that fix it."""
    form = None if algorithm is None else FORMS[known_name(algorithm)]
    try:
        pipeline = action_pipeline(action)
    except (TypeError, ValueError) as error:
        bounds = _example_bounds(action)
        yield str(error), [_adapt_line(None, bounds)] if _works(action, "any", bounds) else []
        return
    if isinstance(pipeline.steps[-1], PackScores):
        fix = f"{_adapt_line(None)}; {_SPEC_POLICY.format('PPO')}"
        yield "SB3 cannot choose options and numbers together.", [fix]
    elif not changes_nothing(pipeline):
        yield "SB3 takes one Box, or indices from 0 on one axis.", [_adapt_line(None)]
    elif form in (None, "discrete") and not _is_kept(action, "discrete"):
        fits = _works(action, "discrete", _example_bounds(action))
        lines = describe_action(action, "DQN" if fits else "FactorizedDQN").lines
        yield "DQN takes only a Discrete.", lines
    if form in (None, "box") and (problem := rescaling_problem(pipeline)):
        yield problem, describe_action(action, "TD3").lines


def rescaling_problem(pipeline: Pipeline) -> str | None:
    """Why the Box that a pipeline ends in would give NaN on SAC and TD3, if it would."""
    pack = pipeline.steps[-1]
    if not isinstance(pack, PackNumbers):
        return None
    for path, box in _tree.leaves(pack.spec):
        if not can_be_rescaled(box):
            is_constant = np.any(box._low == box._high)
            cause = "has low == high in a dimension" if is_constant else "has too wide a range"
            name = f" {_tree.text(path)!r}" if path else ""
            return (
                f"The action Box{name} {cause}, in {box._summary()}. SAC, TD3 and their kin "
                "divide by its range, and get NaN."
            )
    return None


def _adapt_line(
    algorithm: str | None,
    bounds: tuple[float, float] | None = None,
    num_intervals: int | list[int] | None = None,
) -> str:
    named = [] if algorithm is None else [f"algorithm={as_code(algorithm)}"]
    return f"env = sb3.adapt({', '.join(['env', *named, *_keywords(bounds, num_intervals)])})"


def as_code(algorithm: str) -> str:
    """How a line of code names the class."""
    return "sb3.FactorizedDQN" if algorithm == "FactorizedDQN" else algorithm


def _keywords(
    bounds: tuple[float, float] | None, num_intervals: int | list[int] | None
) -> list[str]:
    keywords = [] if num_intervals is None else [f"num_intervals={num_intervals}"]
    if bounds is not None:
        keywords.append(f"action_bounds=({bounds[0]:g}, {bounds[1]:g})")
    return keywords


def action_keywords(
    action: Spec, algorithm: str, num_intervals: int | list[int] | None
) -> list[str] | None:
    """What ``sb3.make`` must be told about an action. None if the algorithm cannot take it."""
    form = FORMS[algorithm]
    if form == "box":
        num_intervals = None
    elif form == "any" and num_intervals is not None:
        form = "multi_discrete"
    for bounds in (None, _example_bounds(action)):
        if _works(action, form, bounds, num_intervals):
            return _keywords(bounds, num_intervals)
    return None


def _example_bounds(action: Spec) -> tuple[float, float] | None:
    """(-1, 1), widened until it leaves a range beside each real bound; None if no Box needs any."""
    boxes = [leaf for _, leaf in _tree.leaves(opened(action)) if isinstance(leaf, Numeric)]
    ends = [0.0]
    for box in boxes:
        for bound in box._full_bounds():
            open_ended = bound.ravel()[box._unbounded_dimensions()]
            ends += open_ended[box._is_real(open_ended)].tolist()
    if not any(box._unbounded_dimensions() for box in boxes):
        return None
    return min(-1, 2 * min(ends)), max(1, 2 * max(ends))


def _works(
    action: Spec,
    form: Form,
    bounds: tuple[float, float] | None,
    num_intervals: int | list[int] | None = None,
) -> bool:
    try:
        action_pipeline(action, form, num_intervals or DEFAULT_LEVELS, bounds)
    except (TypeError, ValueError):
        return False
    return True


def _is_kept(action: Spec, form: Form) -> bool:
    return _works(action, form, None) and changes_nothing(action_pipeline(action, form))
