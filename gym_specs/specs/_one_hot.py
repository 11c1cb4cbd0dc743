"""Specs of indices in one-hot form."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import SupportsIndex, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from gym_specs._arrays import (
    BOOL,
    ArrayOrTensor,
    Shape,
    as_array,
    as_numbers,
    as_tensor,
    convert,
    has_float64,
    is_bool,
    is_float,
    leading_axes,
)
from gym_specs._indices import MAX_EYE
from gym_specs.specs._axes import Operation, ShapeLike, ends_with
from gym_specs.specs._base import Device, DType, Meta, Numbers, Spec, as_dtype
from gym_specs.specs._categorical import (
    Categorical,
    CategoricalBase,
    Mask,
    MultiCategorical,
    as_sizes,
    shape_ending,
)
from gym_specs.specs._metadata import TagsLike
from gym_specs.specs._ranged import refuse_nan

_EXPECTED_FLAGS = (
    "0 or 1, as this has the shape of a one-hot (for indices, use "
    "spec.to_categorical_spec().to_one_hot(value))"
)


S = TypeVar("S", bound="OneHotBase")


class OneHotBase(Spec):
    """The one-hot view of a spec of indices, ``_index``, which keeps the sizes and the mask.

    A value is a member exactly if it is the one-hot form of a member of ``_index``. So each
    operation is that of ``_index``, followed by :meth:`_from_index`.
    """

    _event_ndim = 1

    def __init__(
        self, index: CategoricalBase, dtype: DType, metadata: TagsLike, meta: Meta
    ) -> None:
        dtype = as_dtype(dtype, torch.bool)
        super().__init__(index._mask_shape, index.device, dtype, metadata, meta)
        self._index = index

    @property
    def mask(self) -> Tensor | None:
        """A copy of the mask, which has the spec's shape."""
        return self._index.mask

    def update_mask(self, mask: Mask | None) -> None:
        """Allow only some categories, in place.

        :param mask: flags that broadcast to the spec's shape, or a tuple with the flags of each
            one-hot. None allows all again.
        :raises ValueError: if the mask has another shape, or leaves a one-hot without a category.
        """
        self._index.update_mask(mask)

    def to_categorical(self, value: Numbers) -> Tensor:
        """Convert one-hots to indices.

        :param value: a member, or a batch of them.
        :returns: a member of :meth:`to_categorical_spec`.
        :raises ValueError: if ``value`` is no member.
        """
        return self._index.encode(self._index._indices.from_one_hot(as_numbers(value)))

    def to_one_hot(self, value: Numbers) -> Tensor:
        """The same as :meth:`~Spec.encode`, since a member is one-hot already.

        :param value: a member, a batch of them, or indices.
        :returns: the one-hots as a tensor.
        :raises ValueError: if ``value`` is none of those.
        """
        return self.encode(value)

    def to_categorical_spec(self) -> CategoricalBase:
        """Describe the same categories as indices.

        :returns: a :class:`Categorical` or a :class:`MultiCategorical` with the same mask and tags.
        """
        return self._index.clone()._labelled_as(self)

    def to_one_hot_spec(self) -> OneHotBase:
        """Describe the same categories in one-hot form.

        :returns: a clone, since this spec does that already.
        """
        return self.clone()

    def cardinality(self) -> int | float:
        return self._index.cardinality()

    @cached_property
    def _eye(self) -> Tensor | None:
        """The members as rows, for a single small one-hot."""
        if self._index._sizes.ndim or self._shape[-1] > MAX_EYE:
            return None
        return torch.eye(self._shape[-1]).to(self._device, self._dtype)

    def _from_index(self, index: Tensor) -> Tensor:
        """The one-hot form of valid indices."""
        if self._eye is not None:
            return torch.embedding(self._eye, index)
        return self._index._indices.one_hot(index, BOOL).to(self._dtype)

    def _rand(self, batch: Shape, generator: torch.Generator | None) -> Tensor:
        return self._from_index(self._index._rand(batch, generator))

    def _zero(self, batch: Shape) -> Tensor:
        return self._from_index(self._index._zero(batch))

    def _take(self, positions: np.ndarray) -> Tensor:
        return self._from_index(self._index._take(positions))

    def _check(self, value: Numbers) -> Shape:
        x = as_numbers(value)
        batch = leading_axes(x.shape, self._shape)
        if getattr(x, "is_meta", False):
            return batch
        if x.ndim == 1 and self._eye is not None and self._index._mask is None:
            flags = x.tolist()
            if flags.count(1) == 1 and flags.count(0) == len(flags) - 1:
                return batch
        self._index._check(self._index._indices.from_one_hot(as_array(x)))
        return batch

    def _project(self, value: Numbers) -> Tensor:
        """The allowed category with the highest entry."""
        x = as_tensor(value)
        leading_axes(x.shape, self._shape)
        refuse_nan(x)
        scores = x.to(self._device, torch.float64 if has_float64(self._device) else torch.float32)
        if self._eye is not None and self._index._mask is None:
            return self._from_index(scores.argmax(-1))
        columns = torch.from_numpy(self._index._per_index(np.arange(self._shape[-1]), 0))
        return self._from_index(self._index._best_allowed(scores.nan_to_num()[..., columns]))

    def _encode(self, value: Numbers) -> Tensor:
        x = as_numbers(value)
        if self._is_index(x):
            return self._from_index(self._index.encode(x))
        if not isinstance(x, Tensor) or x.dtype is not self._dtype:
            x = as_tensor(convert(as_array(x), BOOL, _EXPECTED_FLAGS).copy())
        return x.to(self._device, self._dtype)

    def _is_index(self, x: ArrayOrTensor) -> bool:
        """Whether ``encode`` reads a value as indices. Only its shape and dtype decide."""
        if ends_with(x.shape, self._shape) or not ends_with(x.shape, self._index._shape):
            return False
        # A row of bools or floats is far more likely a one-hot of the wrong width.
        return x.shape == self._index._shape or not (is_bool(x) or is_float(x))

    def _to_numpy(self, encoded: Tensor) -> np.ndarray:
        return as_array(encoded).astype(np.int8)

    def to(
        self: S, dest: Device | DType = None, dtype: DType = None, *, device: Device = None
    ) -> S:
        new = super().to(dest, dtype, device=device)
        new._index = self._index.to(new.device)
        return new

    def _map_parts(self, fn: Callable[[Spec], Spec]) -> None:
        self._index = self._index.clone()

    def _rearranged(self, operation: Operation, ndim: int) -> Spec:
        new = cast(OneHotBase, super()._rearranged(operation, ndim))
        new._index = cast(CategoricalBase, self._index._rearranged(operation, ndim))
        return new

    def _equals(self, other: OneHotBase) -> bool:
        return self._index == other._index

    def _details(self) -> list[str]:
        return self._index._details()


class OneHot(OneHotBase):
    """One of ``n`` categories, as ``n`` flags of which one is set.

    ``encode`` also takes an index, or a batch of integer indices. A value whose shape ends with the
    spec's is always read as one-hots.

    :param n: the number of categories.
    :param shape: any batch axes, and then ``n``.
    :param device: where new values are made. By default the CPU.
    :param dtype: one of torch's or NumPy's.
    :param mask: True for the allowed categories. It broadcasts to the shape.
    :param metadata: one tag or several, as :class:`SpecMetadata` members or their names.
    :param meta: a dict of your own notes.
    :raises ValueError: if ``n`` is under 1, or the shape or the mask does not fit it.

    >>> OneHot(3).encode(1)
    tensor([False,  True, False])
    """

    def __init__(
        self,
        n: SupportsIndex,
        shape: ShapeLike | None = None,
        device: Device = None,
        dtype: DType = torch.bool,
        mask: Mask | None = None,
        *,
        metadata: TagsLike = None,
        meta: Meta = None,
    ) -> None:
        batch = shape_ending(shape, (Categorical(n).n,))[:-1]
        super().__init__(Categorical(n, batch, device, mask=mask), dtype, metadata, meta)

    @property
    def n(self) -> int:
        """The number of categories."""
        return self._shape[-1]


class MultiOneHot(OneHotBase):
    """One one-hot for each entry of ``nvec``, end to end along the last axis.

    ``encode`` also takes indices, as that of :class:`OneHot` does.

    :param nvec: the number of categories of each one-hot.
    :param shape: any batch axes, and then ``nvec.sum()``.
    :param device: where new values are made. By default the CPU.
    :param dtype: one of torch's or NumPy's.
    :param mask: True for the allowed categories: one array that broadcasts to the shape, or a tuple
        with an array for each one-hot.
    :param metadata: one tag or several, as :class:`SpecMetadata` members or their names.
    :param meta: a dict of your own notes.
    :raises ValueError: if a size is under 1, or the other arguments do not fit the sizes.
    """

    def __init__(
        self,
        nvec: Numbers,
        shape: ShapeLike | None = None,
        device: Device = None,
        dtype: DType = torch.bool,
        mask: Mask | None = None,
        *,
        metadata: TagsLike = None,
        meta: Meta = None,
    ) -> None:
        sizes = as_sizes(nvec).ravel()
        batch = shape_ending(shape, (int(sizes.sum()),))[:-1]
        index = MultiCategorical(sizes, batch + sizes.shape, device, mask=mask)
        super().__init__(index, dtype, metadata, meta)

    @property
    def nvec(self) -> Tensor:
        """A copy of the numbers of categories."""
        return torch.tensor(self._index._sizes, device=self._device)
