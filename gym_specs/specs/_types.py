"""Names for the kinds of values and arguments that specs take."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias, Union

import numpy as np
import torch
from gymnasium import Space

from gym_specs._tree import Key

if TYPE_CHECKING:
    from gym_specs.specs._base import Spec
    from gym_specs.specs._metadata import SpecMetadata


Numbers: TypeAlias = float | np.generic | np.ndarray | torch.Tensor | Sequence[Any]
ShapeLike: TypeAlias = SupportsIndex | Iterable[SupportsIndex]
DType: TypeAlias = torch.dtype | np.dtype | type | str | None
TagsLike: TypeAlias = Union["SpecMetadata", str, Iterable[Union["SpecMetadata", str]], None]

#: All that ``tags=`` takes: tags for every leaf, or for each of some paths.
TagsOption: TypeAlias = TagsLike | Mapping[Key, TagsLike]
SpaceLike: TypeAlias = Union[Space, "Spec", Mapping[Key, "SpaceLike"], tuple["SpaceLike", ...]]
