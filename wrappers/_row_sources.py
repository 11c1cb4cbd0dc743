"""The elements of an observation that ``selects=`` and ``each=`` can name."""

from __future__ import annotations

from typing import NamedTuple

from gym_specs import _tree
from gym_specs.pipeline import recorded_routes
from gym_specs.pipeline.padding import PADDED, padded_values
from gym_specs.specs import Spec
from gym_specs.specs._internal import Numeric, is_image


class RowSource(NamedTuple):
    """A padded Sequence, the nodes of a padded Graph, or the rows of a Box."""

    # The leaf that carries the notes on them: the mask of the padding, or the Box.
    path: _tree.Path
    length: int
    # The key of that mask. A Box has none.
    key: str | None


def row_source(spec: Spec, name: str, option: str) -> RowSource:
    """What an option names in a flat observation that has been padded."""
    sources = {
        _tree.text(path): RowSource(path, leaf.shape[0], None)
        for path, leaf in _tree.leaves(spec)
        if isinstance(leaf, Numeric) and leaf.ndim == 2 and PADDED not in leaf.meta
    }
    for own, value in padded_values(spec, recorded_routes(spec)).items():
        if value.rows_mask:
            path = (value.rows_mask,)
            sources[own] = RowSource(path, _tree.get(spec, path).shape[0], value.rows_mask)
    if name not in sources:
        hint = f"Use one of {list(sources)}." if sources else "The observation has none."
        raise KeyError(
            f"{option} names {name!r}, where no padded Sequence or Graph is, outside any other, "
            f"and no Box of the shape (rows, features). {hint}"
        )
    if is_image(_tree.get(spec, sources[name].path)):
        raise ValueError(
            f"{option} names {name!r}, which counts as an image. If its rows are elements, tag it "
            '"state".'
        )
    return sources[name]
