"""Specs of indices."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeGuard

import numpy as np
import torch
from torch import Tensor

from gym_specs import _tree
from gym_specs._arrays import (
    BOOL,
    INT64,
    Constants,
    Shape,
    as_array,
    as_tensor,
    cast,
    convert,
    require,
    widest_float,
)
from gym_specs._config import integer
from gym_specs._indices import Indices
from gym_specs.specs._axes import ShapeLike, as_shape, compact, ends_with
from gym_specs.specs._base import Device, DType, Meta, Numbers, Spec, as_dtype
from gym_specs.specs._metadata import TagsLike
from gym_specs.specs._ranged import Ranged, rounded, show

if TYPE_CHECKING:
    from gym_specs.specs._one_hot import OneHotBase


# One array of flags, or a tuple with one for each index.
Mask = Numbers


def as_sizes(nvec: Numbers) -> np.ndarray:
    """Numbers of categories, checked, as a new int64 array."""
    sizes = convert(as_array(nvec), INT64).copy()
    require(sizes > 0, sizes, "at least 1 category in each entry of nvec")
    return sizes


def shape_ending(shape: ShapeLike | None, event: Shape) -> Shape:
    """A given shape, which must end with ``event``. None gives ``event`` itself."""
    full = event if shape is None else as_shape(shape)
    if not ends_with(full, event):
        raise ValueError(f"The shape must end with the event axes {event}, got {full}.")
    return full


def _broadcast_mask(mask: Mask, shape: Shape) -> np.ndarray:
    flags = convert(as_array(mask), BOOL)
    try:
        return np.broadcast_to(flags, shape)
    except ValueError:
        raise ValueError(f"The mask must broadcast to {shape}, got {flags.shape}.") from None


def _has_a_part_per_index(mask: object, sizes: np.ndarray) -> bool:
    if not isinstance(mask, (tuple, list)) or len(mask) != len(sizes):
        return False
    return all(isinstance(part, (tuple, list)) or np.ndim(part) > 0 for part in mask)


def _join_masks(mask: Mask, sizes: np.ndarray, batch: Shape) -> np.ndarray:
    """Concatenate per-index masks, nested like ``sizes``, along the last axis."""
    if sizes.ndim:
        parts = _tree.pair(lambda size, part: _join_masks(part, size, batch), tuple(sizes), mask)
        return np.concatenate(parts, -1)
    shape = as_array(mask).shape
    if shape[-1:] != (sizes,):
        raise ValueError(f"The mask of this index needs {sizes} flags, got the shape {shape}.")
    return _broadcast_mask(mask, (*batch, int(sizes)))


class CategoricalBase(Ranged):
    """Indices, which a network reads one-hot.

    An element with ``_sizes`` categories holds a whole number from ``_low`` to ``_low + _sizes -
    1``. ``_mask`` narrows that. It has the one-hot form: along its last axis, the flags of each
    index follow those of the one before. Every operation obeys it, and it leaves each index at
    least one category.
    """

    def __init__(
        self,
        sizes: np.ndarray,
        start: Numbers,
        shape: Shape,
        device: Device,
        dtype: torch.dtype,
        mask: Mask | None,
        metadata: TagsLike,
        meta: Meta,
    ) -> None:
        super().__init__(shape, device, dtype, metadata, meta)
        first = convert(as_array(start), INT64)
        if first.shape not in ((), sizes.shape):
            raise ValueError(f"start must be one number or of shape {sizes.shape}, got {start}.")
        self._sizes, self._low = sizes, compact(first)
        self._high = compact(np.asarray(np.add(self._low, sizes - 1)))
        require(self._high >= self._low, sizes, "categories that end within int64")
        self._fit_to_dtype()
        self._mask: np.ndarray | None = None
        if mask is not None:
            self.update_mask(mask)

    def _fit_to_dtype(self) -> None:
        if self._dtype is torch.int64:
            return
        ends = np.concatenate([self._low.ravel(), self._high.ravel()])
        if self._dtype.is_floating_point:
            exact = 2 / torch.finfo(self._dtype).eps
            require(abs(ends) <= exact, ends, f"categories that {self._dtype} tells apart")
        rounded(ends, self._dtype)  # Raises if they do not fit.

    @property
    def domain(self) -> str:
        """Always "discrete"."""
        return "discrete"

    @cached_property
    def _indices(self) -> Indices:
        return Indices(self._sizes, self._low)

    # Masks.

    @property
    def _mask_shape(self) -> Shape:
        return (*self._shape[: self.ndim - self._sizes.ndim], self._indices.width)

    @property
    def mask(self) -> Tensor | None:
        """A copy of the mask, with one flag for each entry of the one-hot form."""
        if self._mask is None:
            return None
        return as_tensor(self._mask.copy()).to(self._device).expand(self._mask_shape)

    def update_mask(self, mask: Mask | None) -> None:
        """Allow only some categories, in place.

        :param mask: one flag for each entry of the one-hot form, or a tuple with the flags of each
            index, as ``MultiDiscrete.sample`` takes it. None allows all again.
        :raises ValueError: if the mask has another shape, or leaves an index without a category.
        """
        if mask is not None:
            mask = compact(self._as_flags(mask))
            if not self._per_index(mask).any(-1).all():
                raise ValueError(f"The mask {show(mask)} allows nothing. Allow one of each index.")
        self._mask = mask
        for cache in ("_allowed", "_holds_zero"):
            vars(self).pop(cache, None)

    def _as_flags(self, mask: Mask) -> np.ndarray:
        """Convert a flat or per-index mask to the shape of the one-hot form."""
        try:
            return _broadcast_mask(mask, self._mask_shape)
        except ValueError:
            if not self._sizes.ndim or not _has_a_part_per_index(mask, self._sizes):
                raise
        return _join_masks(mask, self._sizes, self._mask_shape[:-1])

    def _per_index(self, flat: np.ndarray, padding: int = False) -> np.ndarray:
        """Reshape a last axis in one-hot form to ``(*nvec.shape, largest n)``, with padding."""
        indices = self._indices
        flat = np.broadcast_to(flat, (*flat.shape[:-1], indices.width))
        steps = np.arange(self._sizes.max(initial=1))
        exists = steps < self._sizes[..., None]
        offsets = indices.constants.numpy.offsets.reshape((*indices.shape, 1))
        return np.where(exists, flat[..., np.where(exists, offsets + steps, 0)], padding)

    @cached_property
    def _allowed(self) -> Constants:
        """The mask with one row of flags for each index."""
        return Constants(
            flags=self._per_index(np.array(True) if self._mask is None else self._mask)
        )

    @cached_property
    def _holds_zero(self) -> bool:
        return self._mask is None and bool(np.all(self._low <= 0) and np.all(self._high >= 0))

    def _best_allowed(self, scores: Tensor) -> Tensor:
        """The allowed category with the highest score, which must be above -inf."""
        best = scores.masked_fill(~self._allowed.like(scores).flags, -torch.inf).argmax(-1)
        return (best + self._bounds.like(best).low).to(self._device, self._dtype)

    def _rand(self, batch: Shape, generator: torch.Generator | None) -> Tensor:
        if self._mask is None:
            return Ranged._rand(self, batch, generator)
        shape = (*batch, *self._shape, self._allowed.numpy.flags.shape[-1])
        device = self._device if generator is None else generator.device
        return self._best_allowed(torch.rand(shape, device=device, generator=generator))

    def _check(self, value: Numbers) -> Shape:
        batch = Ranged._check(self, value)
        if self._mask is not None and not getattr(value, "is_meta", False):
            numbers = self._numbers(value)
            flags = self._allowed.numpy.flags
            chosen = np.asarray(numbers - self._low)[..., None] == np.arange(flags.shape[-1])
            require((chosen & flags).any(-1), numbers, "a category that the mask allows")
        return batch

    def _project(self, value: Numbers) -> Tensor:
        x = Ranged._project(self, value)
        if self._mask is None:
            return x
        steps = torch.arange(self._allowed.numpy.flags.shape[-1], device=x.device)
        given, low = as_tensor(value), self._bounds.like(x).low
        index = x.long() - low
        # Measure from the unrounded value: 1.4 is nearer to 2 than to 0, but 1 is not.
        if given.is_floating_point():
            index = (cast(given, widest_float(x)).to(x.device) - low).clamp(0, len(steps))
        return self._best_allowed(cast(-(index[..., None] - steps).abs(), widest_float(x)))

    def cardinality(self) -> int | float:
        if self._mask is None:
            return super().cardinality()
        return self._count(self._allowed.numpy.flags.sum(-1))

    def _take(self, positions: np.ndarray) -> Tensor:
        if self._mask is None:
            return super()._take(positions)
        flags = self._allowed.numpy.flags
        allowed_first = np.argsort(~flags, axis=-1, kind="stable")
        table = np.broadcast_to(allowed_first, (*positions.shape, *self._shape, flags.shape[-1]))
        digits = self._digits(positions, flags.sum(-1))
        return self._encode(np.take_along_axis(table, digits[..., None], -1)[..., 0] + self._low)

    def _to_numpy(self, encoded: Tensor) -> np.ndarray:
        return as_array(encoded).astype(self._numpy_dtype)[()]

    @property
    def _numpy_dtype(self) -> np.dtype:
        """The dtype for Gymnasium, whose discrete spaces hold integers only."""
        dtype = as_array(torch.empty(0, dtype=self._dtype)).dtype
        return dtype if dtype.kind in "iu" else INT64

    def _per_element(self) -> dict[str, np.ndarray]:
        if self._mask is None:
            return {}
        return {"_mask": np.broadcast_to(self._mask, self._mask_shape)}

    def _equals(self, other: Any) -> bool:
        ours = True if self._mask is None else self._mask
        theirs = True if other._mask is None else other._mask
        return (
            np.array_equal(self._sizes, other._sizes)
            and super()._equals(other)
            and bool(np.all(ours == theirs))
        )

    def _details(self) -> list[str]:
        name = "nvec" if self._event_ndim else "n"
        details = [f"{name}={show(self._sizes)}"]
        if self._low.any():
            details.append(f"start={show(self._low)}")
        if self._mask is not None:
            details.append(f"mask={show(self._mask.astype(int))}")
        return details

    # The one-hot form.

    def to_one_hot(self, value: Numbers) -> Tensor:
        """Convert indices to their one-hot form.

        :param value: a member, or a batch of them.
        :returns: a member of :meth:`to_one_hot_spec`, as bools.
        :raises ValueError: if ``value`` is no member.
        """
        return self._indices.one_hot(self._indices.checked(self.encode(value)), BOOL)

    def to_categorical(self, value: Numbers) -> Tensor:
        """The same as :meth:`~Spec.encode`, since a member is an index already.

        :param value: a member, or a batch of them.
        :returns: it as a tensor.
        :raises ValueError: if ``value`` is no member.
        """
        return self.encode(value)

    def to_one_hot_spec(self) -> OneHotBase:
        """Describe the same categories in one-hot form.

        :returns: a :class:`OneHot` or a :class:`MultiOneHot` with the same mask and tags.
        """
        from gym_specs.specs._one_hot import MultiOneHot, OneHot  # Avoids a circular import.

        shape, device, mask = self._mask_shape, self._device, self._mask
        if self._sizes.ndim:
            return MultiOneHot(self._sizes.ravel(), shape, device, mask=mask)._labelled_as(self)
        return OneHot(int(self._sizes), shape, device, mask=mask)._labelled_as(self)

    def to_categorical_spec(self) -> CategoricalBase:
        """Describe the same categories as indices.

        :returns: a clone, since this spec does that already.
        """
        return self.clone()


class Categorical(CategoricalBase):
    """One of ``n`` categories, numbered from ``start``.

    :param n: the number of categories.
    :param shape: the shape of one value, each element of which is such an index. By default ``()``.
    :param device: where new values are made. By default the CPU.
    :param dtype: one of torch's or NumPy's that holds every category.
    :param mask: True for the allowed categories. It broadcasts to ``(*shape, n)``.
    :param start: the first category.
    :param metadata: one tag or several, as :class:`SpecMetadata` members or their names.
    :param meta: a dict of your own notes.
    :raises ValueError: if ``n`` is under 1, or the dtype or the mask does not fit it.

    >>> Categorical(4, mask=[True, False, False, True]).enumerate()
    tensor([0, 3])
    """

    def __init__(
        self,
        n: SupportsIndex,
        shape: ShapeLike | None = None,
        device: Device = None,
        dtype: DType = torch.int64,
        mask: Mask | None = None,
        *,
        start: Numbers = 0,
        metadata: TagsLike = None,
        meta: Meta = None,
    ) -> None:
        sizes, dtype = as_sizes(integer("n", n, 1)), as_dtype(dtype, torch.int64)
        super().__init__(sizes, start, shape_ending(shape, ()), device, dtype, mask, metadata, meta)

    @property
    def n(self) -> int:
        """The number of categories."""
        return int(self._sizes)

    @property
    def start(self) -> int:
        """The first category."""
        return int(self._low)


class MultiCategorical(CategoricalBase):
    """One index for each entry of ``nvec``.

    :param nvec: the number of categories of each index.
    :param shape: any batch axes, and then the shape of ``nvec``.
    :param device: where new values are made. By default the CPU.
    :param dtype: one of torch's or NumPy's that holds every category.
    :param mask: True for the allowed categories: one array that broadcasts to ``(*batch,
        nvec.sum())``, or a tuple with an array for each index.
    :param start: the first category: one number, or one for each index.
    :param metadata: one tag or several, as :class:`SpecMetadata` members or their names.
    :param meta: a dict of your own notes.
    :raises ValueError: if a size is under 1, or the other arguments do not fit the sizes.

    >>> MultiCategorical([3, 2], mask=([1, 0, 1], [0, 1])).enumerate()
    tensor([[0, 1],
            [2, 1]])
    """

    def __init__(
        self,
        nvec: Numbers,
        shape: ShapeLike | None = None,
        device: Device = None,
        dtype: DType = torch.int64,
        mask: Mask | None = None,
        *,
        start: Numbers = 0,
        metadata: TagsLike = None,
        meta: Meta = None,
    ) -> None:
        sizes, dtype = as_sizes(nvec), as_dtype(dtype, torch.int64)
        self._event_ndim = sizes.ndim
        shape = shape_ending(shape, sizes.shape)
        super().__init__(sizes, start, shape, device, dtype, mask, metadata, meta)

    @property
    def nvec(self) -> Tensor:
        """A copy of the numbers of categories."""
        return torch.tensor(self._sizes, device=self._device)

    @property
    def start(self) -> Tensor:
        """A copy of the first categories."""
        return torch.tensor(self._low, device=self._device).expand(self._sizes.shape)


class Binary(Categorical):
    """Independent flags that are 0 or 1. Each has 2 categories.

    :param n: the number of flags along the last axis.
    :param shape: the shape of one value. If both are given, it ends with ``n``.
    :param device: where new values are made. By default the CPU.
    :param dtype: one of torch's or NumPy's.
    :param metadata: one tag or several, as :class:`SpecMetadata` members or their names.
    :param meta: a dict of your own notes.
    :raises TypeError: without ``n`` and ``shape``.
    :raises ValueError: if they disagree.

    >>> Binary(3).cardinality()
    8
    """

    def __init__(
        self,
        n: SupportsIndex | None = None,
        shape: ShapeLike | None = None,
        device: Device = None,
        dtype: DType = torch.int8,
        *,
        metadata: TagsLike = None,
        meta: Meta = None,
    ) -> None:
        if n is None and shape is None:
            raise TypeError("Binary needs n, the number of flags, or a shape.")
        shape = shape_ending(shape, () if n is None else (integer("n", n, 1),))
        dtype = as_dtype(dtype, torch.int8)
        super().__init__(2, shape, device, dtype, metadata=metadata, meta=meta)
        self._event_ndim = min(len(shape), 1)

    def _details(self) -> list[str]:
        return super()._details()[1:]  # Without n, which is always 2.


def holds_indices(spec: Spec) -> TypeGuard[CategoricalBase]:
    """Whether a leaf holds indices that a network takes one-hot. A Binary does not."""
    return isinstance(spec, CategoricalBase) and not isinstance(spec, Binary)
