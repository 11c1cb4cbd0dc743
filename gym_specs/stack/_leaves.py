"""What becomes of each leaf in one wrapper: where it goes, and which of its labels still hold."""

from __future__ import annotations

import enum
from typing import NamedTuple

from gym_specs import _tree
from gym_specs.convert._internal import is_stated
from gym_specs.pipeline import (
    AddAxis,
    Chain,
    Effect,
    Leafwise,
    MoveAxis,
    StackFrames,
    Step,
    is_idle_flag,
    unchained,
)
from gym_specs.pipeline.padding import LINKS, PADDED
from gym_specs.specs import Spec, SpecMetadata
from gym_specs.specs._internal import (
    IMAGE_KEYS,
    SCALED,
    Numeric,
    channels_first,
    is_image,
    is_small_image,
    meaning_of,
)

# The key in ``meta`` for the number of frames that VecFrameStack has put side by side.
FRAMES_IN_WIDTH = "frames_in_width"


class Role(enum.Enum):
    """What a leaf holds that a policy must read exactly. The value is its name in messages."""

    MASK = "the action mask"
    # The flags of a padded value, and its rows, which mean nothing without those.
    PADDING = "the padded values"
    LINKS = "the graph's links"
    TEXT = "the text ids"
    IDLE = "the flag of idle rows"


def role_of(leaf: Spec) -> Role | None:
    """What the labels of a leaf say that it holds, if it is no plain numbers."""
    if is_idle_flag(leaf.meta):
        return Role.IDLE
    if PADDED in leaf.meta:
        return Role.LINKS if leaf.meta[PADDED][-1] == LINKS else Role.PADDING
    if SpecMetadata.MASK in leaf.metadata:
        return Role.MASK
    is_ids = isinstance(leaf, Numeric) and SpecMetadata.TEXT in leaf.metadata
    return Role.TEXT if is_ids else None


class Change(NamedTuple):
    """What one wrapper does to the leaf that reaches it at ``source``."""

    source: _tree.Path
    effect: Effect
    steps: tuple[Step, ...] = ()


# For each leaf of a result, the steps by which each of its sources gets there.
Traces = dict[_tree.Path, dict[_tree.Path, tuple[Step, ...]]]


def changes_by_steps(steps: tuple[Step, ...], spec: Spec) -> dict[_tree.Path, list[Change]]:
    """For each leaf that the steps make of ``spec``, one change for each of its sources."""
    return {
        path: [
            Change(source, max((step.effect for step in own), default=Effect.KEEPS), own)
            for source, own in sources.items()
        ]
        for path, sources in _trace(Chain(steps), spec).items()
    }


def _trace(step: Step, spec: Spec) -> Traces:
    traces: Traces = {path: {path: ()} for path in spec.paths()}
    if isinstance(step, Chain):
        for inner in unchained(step):
            traces, spec = _joined(traces, _trace(inner, spec)), inner.output_spec(spec)
    elif isinstance(step, Leafwise):
        for path, own in step.steps.items():
            del traces[path]
            for rest, sources in _trace(own, _tree.get(spec, path)).items():
                traces[path + rest] = {path: sources[()]} if sources else {}
    else:
        origins = step.origins(spec).items()
        traces = {path: dict.fromkeys(sources, (step,)) for path, sources in origins}
    return traces


def _joined(first: Traces, second: Traces) -> Traces:
    return {
        path: {
            source: earlier + later
            for middle, later in middles.items()
            for source, earlier in first[middle].items()
        }
        for path, middles in second.items()
    }


def change_by_spaces(path: _tree.Path, before: Spec, after: Spec, role: Role | None) -> Change:
    """The likeliest change between two leaves at one path, where no steps tell of it."""
    if role is Role.MASK:
        return Change(path, Effect.KEEPS if holds_flags(after) else Effect.SCALES)
    if after.meta.get(SCALED) and not before.meta.get(SCALED):
        return Change(path, Effect.SCALES)
    is_same = after == before or (role is not None and role_of(after) is role)
    return Change(path, Effect.KEEPS if is_same else Effect.MIXES)


def holds_flags(leaf: Spec) -> bool:
    """Whether the bounds are those of flags, which may have been stretched to -1 and 1."""
    if not isinstance(leaf, Numeric):
        return True
    return bool(((leaf._low == 0) | (leaf._low == -1)).all() and (leaf._high == 1).all())


def inherit_labels(leaf: Spec, source: Spec, change: Change) -> None:
    """Give the leaf of an SB3 wrapper, which makes new spaces, the labels of its source."""
    if source.ndim == leaf.ndim and not is_stated(leaf):
        leaf._labelled_as(source)
        if is_image(source):
            leaf.meta.update(_image_layout(source, change))


def restore_meaning(leaf: Spec, source: Spec, change: Change, was_stated: bool) -> None:
    """Give a leaf the tags of its source, where they still hold and the guess for it is another.

    A right guess stays as it is, since ``PPO.load`` compares the labels with the saved ones.
    """
    if is_stated(leaf) or not _keeps_meaning(leaf, source, change, was_stated):
        return
    layout = _image_layout(source, change) if is_image(source) else {}
    if is_image(source) and is_image(leaf):
        is_guessed_right = layout["channels"] == ("first" if channels_first(leaf) else "last")
    else:
        is_plain = role_of(source) is None and meaning_of(source) is None
        is_guessed_right = is_image(source) == is_image(leaf) and is_plain
    if is_guessed_right:
        return
    leaf.metadata = list(source.metadata)
    leaf.metadata._set_guessed(not was_stated)
    kept = {key: source.meta[key] for key in IMAGE_KEYS if key in source.meta}
    leaf.meta.update({**kept, **layout})
    if is_image(source) and change.effect > Effect.STACKS:
        leaf.meta[SCALED] = True


def _keeps_meaning(leaf: Spec, source: Spec, change: Change, was_stated: bool) -> bool:
    role, keeps_units = role_of(source), change.effect <= Effect.STACKS
    if role is Role.TEXT:
        return keeps_units and isinstance(leaf, Numeric) and leaf.domain == "discrete"
    if role is not None:
        return keeps_units and role is Role.MASK
    if was_stated:
        return change.effect < Effect.MIXES
    # A guess counts only if it is sure. The image's bytes would else reach a network undivided.
    return keeps_units and is_image(source) and not is_small_image(source)


def _image_layout(source: Spec, change: Change) -> dict[str, object]:
    """The ``meta`` that says where the channels and the frames of an image lie after a change."""
    is_first, frames = channels_first(source), source.meta.get(FRAMES_IN_WIDTH, 1)
    has_channels = source.ndim > 2
    for step in change.steps:
        if isinstance(step, MoveAxis):
            is_first = True
        elif isinstance(step, AddAxis) and step.ndim < 3:
            is_first, has_channels = step.ndim > 0, True
        elif isinstance(step, StackFrames) and step.axis == -1 and (is_first or not has_channels):
            frames *= step.count
    layout: dict[str, object] = {"channels": "first" if is_first else "last"}
    return layout if frames == 1 else {**layout, FRAMES_IN_WIDTH: frames}
