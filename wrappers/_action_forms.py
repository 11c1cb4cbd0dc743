"""Which steps give an action the form that a kind of algorithm takes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from reprlib import repr as brief
from typing import Literal, get_args

import numpy as np
from gymnasium import Space

from gym_specs import _config, _tree, specs
from gym_specs._arrays import FLOAT64, INT64, as_array, convert, limits
from gym_specs._host._segments import NUMBER, Segments
from gym_specs.convert import from_space, to_space
from gym_specs.convert._internal import PackingRecord, packing_of, with_packing
from gym_specs.discretize import ActionDiscretizer
from gym_specs.discretize._internal import MANY_ACTIONS, MAX_LEVELS
from gym_specs.pipeline import Leafwise, Pipeline, Step, has_awkward_indices
from gym_specs.pipeline.actions import (
    Levels,
    OpenBranches,
    Pack,
    PackChoices,
    PackNumbers,
    PackRounded,
    PackScores,
    forks_of,
    is_continuous,
    opened,
    sizes_of,
)
from gym_specs.specs import Spec
from gym_specs.specs._internal import (
    LARGEST_REAL_BOUND,
    CategoricalBase,
    Container,
    Numbers,
    Numeric,
    OneHotBase,
    map_leaves,
)

Form = Literal["any", "box", "discrete", "multi_discrete"]

#: One number of levels for all continuous dimensions, or one for each.
LevelCounts = int | Sequence[int] | np.ndarray
ActionBounds = Sequence[Numbers] | np.ndarray | None
DEFAULT_LEVELS = 3
# The most slots that the choices of a score Box may have in all.
MAX_SLOTS = 65_536


def action_pipeline(
    spec: Spec,
    form: Form = "any",
    num_intervals: LevelCounts = DEFAULT_LEVELS,
    action_bounds: ActionBounds = None,
) -> Pipeline:
    """The pipeline from an action to a form, as :class:`PackAction` describes it."""
    if form not in get_args(Form):
        raise ValueError(f"form must be one of {list(get_args(Form))}, got {brief(form)}.")
    steps: list[Step] = []
    one_ofs = {path: leaf for path, leaf in _tree.leaves(spec) if isinstance(leaf, specs.OneOf)}
    if one_ofs:
        steps.append(Leafwise({path: OpenBranches(leaf) for path, leaf in one_ofs.items()}))
    flat = _within(opened(spec), action_bounds)
    _tree.build(_check_leaf, flat)
    leaves = [leaf for _, leaf in _tree.leaves(flat)]
    if not leaves:
        raise TypeError(f"There is nothing to choose in {spec!r}. Give the action a leaf.")
    counts = _level_counts(flat, num_intervals)
    if form == "any" and all(map(is_continuous, leaves)):
        return Pipeline(spec, [*steps, PackNumbers(flat)])
    _tree.build(_check_range, flat)
    if form == "box" and all(is_continuous(leaf) and can_be_rescaled(leaf) for leaf in leaves):
        return Pipeline(spec, [*steps, PackRounded(flat)])
    if form == "box" or (form == "any" and any(map(is_continuous, leaves))):
        return Pipeline(spec, [*steps, _scores(flat)])
    if form == "discrete" and not _is_one_index(flat):
        _check_product(flat, counts)
    if counts:
        steps.append(Leafwise({path: _levels(flat, path, row) for path, row in counts.items()}))
        flat = steps[-1].output_spec(flat)
    return Pipeline(spec, [*steps, PackChoices(flat, _form_of_choices(flat, form))])


def can_be_rescaled(box: Numeric) -> bool:
    """Whether SB3's off-policy algorithms get finite numbers when they divide by its range."""
    if box._unbounded_dimensions():
        return False
    with np.errstate(over="ignore"):
        span = box._high - box._low
        return bool(np.all((span > 0) & np.isfinite(span * 2)))


def is_plain(spec: Spec) -> bool:
    """Whether SB3 reads an action right as it is."""
    if isinstance(spec, specs.Binary):
        return spec.ndim == 1 and not spec._origin.get("n_is_shape")
    if isinstance(spec, CategoricalBase):
        return not has_awkward_indices(spec) and spec._numpy_dtype == INT64
    return is_continuous(spec) and spec.ndim > 0


def changes_nothing(pipeline: Pipeline) -> bool:
    """Whether an algorithm that takes the target of an action pipeline takes its source too."""
    pack = pipeline.steps[-1]
    if not is_plain(pipeline.source) or isinstance(pack, PackScores):
        return False
    if isinstance(pack, PackRounded) and pack.overshoots:
        return False
    if isinstance(pack, PackNumbers):
        return pack.spec == pipeline.source
    return type(pipeline.source) is type(pipeline.target)


def packed_space(pipeline: Pipeline) -> Space:
    """The space of an action pipeline's target, which remembers what it would not show."""
    pack, record = pipeline.steps[-1], PackingRecord()
    assert isinstance(pack, Pack)
    containers = (node for node in pipeline.source._descendants() if isinstance(node, Container))
    if any(isinstance(node, specs.Composite) and len(node) > 1 for node in containers):
        record["order"] = [_tree.text(path) for path in pack.spec.paths()]
    is_product = isinstance(pack, PackChoices) and pack.form == "discrete" and len(pack.sizes) > 1
    if is_product or isinstance(pack, PackScores):
        record["sizes"] = pack.sizes.tolist()
    if not is_product and (forks := forks_of(pipeline.source)):
        record["forks"] = [list(fork) for fork in forks]
    return with_packing(to_space(pipeline.target), record)


def segments_of(space: Space) -> Segments:
    """The segments of an action space that SB3 takes, as a policy sees them."""
    spec = from_space(space)
    if isinstance(spec, CategoricalBase) and not spec._low.any() and spec.ndim < 2:
        return Segments(sizes_of(spec))
    if is_continuous(spec):
        return Segments(packing_of(space).get("sizes") or sizes_of(spec))
    raise TypeError(f"A policy cannot choose from {space} as it is. Use sb3.adapt(env).")


def _check_leaf(_: _tree.Path, leaf: Spec) -> None:
    if isinstance(leaf, OneHotBase):
        raise TypeError("SB3 cannot choose a one-hot action. Discretize with categorical=True.")
    if isinstance(leaf, specs.Sequence):
        raise TypeError(
            "A Sequence action needs to know its length. Name the observation that it has an entry "
            'for each element of, as in sb3.adapt(env, each="units", max_length=20).'
        )
    if not isinstance(leaf, (Numeric, CategoricalBase)):
        raise TypeError(
            f"SB3 cannot choose a {type(leaf).__name__}. Use a Box or a discrete space."
        )
    if isinstance(leaf, Numeric) and not np.isfinite(leaf._full_bounds()).all():
        raise ValueError(
            f"SB3 needs finite action bounds, got {leaf._summary()}. Give them as "
            "sb3.adapt(env, action_bounds=(low, high))."
        )


def _check_range(_: _tree.Path, leaf: Spec) -> None:
    """A Box that is divided up, or counted through, needs bounds that are meant."""
    if not isinstance(leaf, Numeric):
        return
    if endless := leaf._unbounded_dimensions():
        raise ValueError(
            f"The bounds of the dimensions {brief(endless)} stand for none, in {leaf._summary()}. "
            "Give real ones as sb3.adapt(env, action_bounds=(low, high))."
        )
    if not is_continuous(leaf):
        options = np.broadcast_to(leaf._spans().astype(FLOAT64) + 1, leaf._shape).sum()
        if options > MAX_LEVELS:
            raise ValueError(
                f"Each integer of this Box is an option, and {options:.0f} are more than "
                f"{MAX_LEVELS}. Keep fewer of them with DiscretizeAction."
            )


def _within(spec: Spec, action_bounds: ActionBounds) -> Spec:
    """The spec with ``action_bounds`` in the place of the bounds that stand for none."""
    if action_bounds is None:
        return spec
    try:
        low, high = (as_array(end).astype(FLOAT64) for end in action_bounds)
        is_valid = np.all(
            (low >= -LARGEST_REAL_BOUND) & (low < high) & (high <= LARGEST_REAL_BOUND)
        )
    except (TypeError, ValueError):
        is_valid = np.False_
    if not is_valid:
        raise ValueError(
            f"action_bounds must be (low, high), finite and with low < high, got "
            f"{brief(action_bounds)}."
        )

    def bound(path: _tree.Path, leaf: Spec) -> Spec:
        if not isinstance(leaf, Numeric) or not leaf._unbounded_dimensions():
            return leaf
        with _tree.at(path):
            return _bounded(leaf, low, high)

    return map_leaves(bound, spec)


def _bounded(box: Numeric, low: np.ndarray, high: np.ndarray) -> Spec:
    if not is_continuous(box):
        low, high = np.ceil(low), np.floor(high)
    ends = []
    for own, given in zip(box._full_bounds(), (low, high), strict=True):
        if given.shape not in ((), box._shape):
            raise ValueError(
                f"action_bounds must hold numbers, or arrays of the shape {box._shape}, got the "
                f"shape {given.shape}."
            )
        lowest, highest = limits(own.dtype)
        inside = given.clip(float(lowest), float(highest))
        replacement = convert(np.where(box._is_real(own), 0, inside), own.dtype)
        ends.append(np.where(box._is_real(own), own, replacement))
    if not np.all((ends[0] < ends[1]).ravel()[box._unbounded_dimensions()]):
        raise ValueError(
            f"action_bounds=({brief(low.tolist())}, {brief(high.tolist())}) leaves no range in "
            f"{box._summary()}, whose real bounds stay. Widen it."
        )
    return specs.Bounded(ends[0], ends[1], box.shape, dtype=box.dtype)._labelled_as(box)


def _level_counts(spec: Spec, num_intervals: LevelCounts) -> dict[_tree.Path, np.ndarray]:
    """For each continuous Box, how many levels its elements would get."""
    boxes = {path: leaf for path, leaf in _tree.leaves(spec) if is_continuous(leaf)}
    sizes = [math.prod(box._shape) for box in boxes.values()]
    given = np.array(num_intervals, dtype=object)
    if not given.ndim:
        wanted = np.full(sum(sizes), _config.integer("num_intervals", num_intervals, 2))
    elif len(given) == sum(sizes):
        wanted = np.array([_config.integer("num_intervals", count, 2) for count in given])
    else:
        raise ValueError(
            f"num_intervals must be one integer, or one for each of the {sum(sizes)} continuous "
            f"dimensions, got {brief(num_intervals)}."
        )
    rows = np.split(wanted, np.cumsum(sizes, dtype=INT64))
    return {
        path: np.where(np.equal(*box._full_bounds()).ravel(), 1, row)
        for (path, box), row in zip(boxes.items(), rows, strict=False)
        if row.size
    }


def _levels(spec: Spec, path: _tree.Path, counts: np.ndarray) -> Levels:
    box = _tree.get(spec, path)
    with _tree.at(path):
        levels = ActionDiscretizer(box, counts, multidiscrete=True, sampler="linspace").levels
    return Levels(box._shape, counts, np.concatenate(levels))


def _scores(spec: Spec) -> PackScores:
    step = PackScores(spec)
    slots = sum(step.sizes[step.sizes != NUMBER].tolist())
    if slots > MAX_SLOTS:
        raise ValueError(
            f"The choices have {slots} options, and a score Box holds at most {MAX_SLOTS}. Keep "
            "fewer with DiscretizeAction, or use algorithm=sb3.FactorizedDQN."
        )
    return step


def _check_product(spec: Spec, counts: dict[_tree.Path, np.ndarray]) -> None:
    sizes = np.concatenate([counts.get(path, sizes_of(leaf)) for path, leaf in _tree.leaves(spec)])
    digits = np.log10(sizes).sum()
    if digits > 18 or math.prod(sizes.tolist()) > MANY_ACTIONS:
        total = f"about 10**{digits:.0f}" if digits > 18 else math.prod(sizes.tolist())
        raise ValueError(
            f"One Discrete for these {len(sizes)} choices would have {total} actions, more than "
            f"{MANY_ACTIONS}. Use sb3.FactorizedDQN, with algorithm=sb3.FactorizedDQN, or for "
            "depends= and distinct= PPO with sb3.SpecPolicy."
        )


def _is_one_index(spec: Spec) -> bool:
    return isinstance(spec, specs.Categorical) and not isinstance(spec, specs.Binary)


def _form_of_choices(
    spec: Spec, form: Form
) -> Literal["multi_discrete", "multi_binary", "discrete"]:
    if form == "discrete" or _is_one_index(spec):
        return "discrete"
    return "multi_binary" if form == "any" and isinstance(spec, specs.Binary) else "multi_discrete"
