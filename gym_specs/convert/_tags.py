"""Tags at the border: given as ``tags=``, guessed, and left on spaces."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from gymnasium import Space

from gym_specs import _tree
from gym_specs._config import plain
from gym_specs._host._spaces import ATTRIBUTE
from gym_specs.specs import Composite, NonTensor, Spec, SpecMetadata, Text
from gym_specs.specs._internal import (
    MEANINGS,
    Container,
    Numeric,
    Tags,
    TagsOption,
    as_tag,
    can_mean,
    ids_of,
    is_image,
    listed,
    looks_like_image,
    resolve_all,
    spec_at,
    spec_parts,
    varies,
)

_CHANNELS = {"pixels_first": "first", "pixels_last": "last"}


def labels_of(spec: Spec) -> dict[str, Any]:
    """A spec's tags and ``meta``, as builtins."""
    tags = [tag.name for tag in spec.metadata]
    return {"tags": tags, "guessed": spec.metadata._guessed, "meta": copy.deepcopy(spec.meta)}


def set_labels(spec: Spec, labels: Mapping[str, Any]) -> None:
    spec.metadata, spec.meta = labels["tags"], copy.deepcopy(labels["meta"])
    spec.metadata._set_guessed(labels["guessed"])


def write(spec: Spec, space: Space) -> None:
    """Leave a spec's labels and record on its space."""
    attribute = _attribute_of(spec)
    if isinstance(spec, Composite):
        # SB3's VecNormalize overwrites the images in a Dict, so the Dict keeps their labels too.
        images = {key: _attribute_of(leaf) for key, leaf in spec.items() if looks_like_image(leaf)}
        if images:
            attribute["images"] = images
    if attribute["tags"] or attribute["meta"] or attribute.keys() & {"record", "images"}:
        setattr(space, ATTRIBUTE, attribute)
    else:
        vars(space).pop(ATTRIBUTE, None)


def _attribute_of(spec: Spec) -> dict[str, Any]:
    attribute = labels_of(spec)
    if spec._record:
        attribute["record"] = spec._record
    return attribute


def read(space: object, spec: Spec) -> None:
    """Give a spec what :func:`write` left on its space."""
    if hasattr(space, ATTRIBUTE):
        _read_attribute(getattr(space, ATTRIBUTE), spec)


def read_overwritten_image(parent: Space, key: str, spec: Spec) -> bool:
    """Give a spec the labels of the image that a Dict held under this key. False if it had none."""
    images = getattr(parent, ATTRIBUTE, {}).get("images", {})
    if key in images:
        _read_attribute(images[key], spec)
    return key in images


def _read_attribute(attribute: Mapping[str, Any], spec: Spec) -> None:
    set_labels(spec, attribute)
    spec._set_record(attribute.get("record", ()))


def is_stated(spec: Spec) -> bool:
    """Whether somebody said what this leaf is."""
    tagged = bool(spec.metadata) and not spec.metadata._guessed
    return tagged or spec.meta.get("is_pixel") is not None


def holds_strings(spec: Spec) -> bool:
    return isinstance(spec, Text) or (
        isinstance(spec, NonTensor) and isinstance(spec.example_data, str)
    )


def taggable(spec: Spec) -> Iterator[Spec]:
    """The leaves, and the specs inside those, such as a graph's nodes."""
    return (part for part in spec._descendants() if not isinstance(part, Container))


def guess(spec: Spec) -> None:
    """Tag each leaf that has no tag, and mark that tag as a guess."""
    for leaf in taggable(spec):
        if not leaf.metadata:
            leaf.metadata.add(_likely_tag(leaf))
            leaf.metadata._set_guessed(True)


def _likely_tag(leaf: Spec) -> SpecMetadata:
    if is_image(leaf):
        return SpecMetadata.PIXELS
    return SpecMetadata.TEXT if holds_strings(leaf) else SpecMetadata.STATE


def by_path(spec: Spec, tags: TagsOption) -> list[tuple[_tree.Path, Any]]:
    """``tags=`` as paths, the shortest first, so that a longer one can overrule it."""
    if not isinstance(tags, Mapping):
        return [((), tags)]
    if any(varies(leaf) for _, leaf in _tree.leaves(spec)):
        paths = resolve_all(spec, tags, spec_parts)  # They may lead into elements.
    else:
        paths = _tree.resolve_all(spec, tags)
    pairs = zip(paths, tags.values(), strict=True)
    return sorted(pairs, key=lambda pair: len(pair[0]))


def apply_tags(spec: Spec, tags: TagsOption) -> None:
    """Put ``tags=`` on the leaves of a spec, in place."""
    for path, given in by_path(spec, tags):
        with _tree.at(path):
            Tags(tag for tag in listed(given) if not _channels_of(tag))  # It refuses a bad set.
            for tag in listed(given):
                _apply_tag(spec_at(spec, path), tag)


def _channels_of(tag: object) -> str | None:
    return _CHANNELS.get(tag.lower()) if isinstance(tag, str) else None


def _apply_tag(target: Spec, tag: object) -> None:
    """A tag that only some leaves can have goes to those, and there must be one."""
    channels = _channels_of(tag)
    member = SpecMetadata.PIXELS if channels else as_tag(tag)
    leaves = [leaf for leaf in taggable(target) if _can_have(leaf, member)]
    if not leaves and (member is SpecMetadata.PIXELS or member in MEANINGS):
        what = MEANINGS.get(member, "a Box")
        raise ValueError(f"Only {what} can be {member.name}, got {target._summary()}.")
    for leaf in leaves:
        if member is SpecMetadata.ID:
            ids_of(leaf)  # It refuses too many.
        leaf.metadata.add(member)
        if channels:
            leaf.meta["channels"] = channels


def _can_have(leaf: Spec, tag: SpecMetadata) -> bool:
    if tag in MEANINGS:
        return can_mean(leaf, tag)
    return tag is not SpecMetadata.PIXELS or isinstance(leaf, Numeric)


def recorded_tags(spec: Spec, tags: TagsOption) -> Any:
    """``tags=`` as JSON data."""
    if not isinstance(tags, Mapping):
        return plain(tags)
    pairs = by_path(spec, tags)
    if pairs and not pairs[0][0]:  # The empty path has no text, so name each leaf instead.
        if spec_parts(spec) is None or (len(pairs) == 1 and not isinstance(spec, Container)):
            return plain(pairs[0][1])
        pairs = [((key,), pairs[0][1]) for key, _ in spec._named_parts()] + pairs[1:]
    return {_tree.text(path): plain(tag) for path, tag in pairs}
