"""Runs encoders on nested tensors, and on just the rows of them that are not padding."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial

import torch
from torch import Tensor, nn

from gym_specs import _tree
from gym_specs._arrays import broadcast_mask, is_tracing
from gym_specs._tree import Key, Value
from gym_specs.nn._networks._leaf_encoders import holds_ids, is_text
from gym_specs.pipeline.padding import LINKS, MASKS, padded_kind
from gym_specs.preprocessing._internal import probe
from gym_specs.specs import Spec
from gym_specs.specs._internal import map_leaves

# A tensor, or dicts and tuples of them.
Tree = Value

# An encoder gives its features, or a pair of them and the embeddings of its elements.
Encoded = Tensor | tuple[Tensor, Tensor]


def row_spec(spec: Spec) -> Spec:
    """The spec of one row along the first axis of every leaf."""
    return map_leaves(lambda _, leaf: leaf[0], spec)


def where_present(mask: Tensor, x: Tensor) -> Tensor:
    """Zero the rows of ``x`` that a mask of its first axes leaves out, even if they are NaN."""
    mask = broadcast_mask(mask, x)
    return mask & x if x.dtype is torch.bool else torch.where(mask, x, 0)


def can_skip_padding(mask: Tensor) -> bool:
    """Whether a mask has both real and padding rows, and data-dependent shapes are allowed."""
    if is_tracing() or mask.is_meta:
        return False
    return 0 < int(mask.count_nonzero()) < mask.numel()


def features_of(output: Encoded) -> Tensor:
    return output[0] if isinstance(output, tuple) else output


def has_leaves(spec: Spec) -> bool:
    return any(_tree.leaves(spec))


def example_batch(spec: Spec, size: int, device: torch.device | None) -> Tree:
    """Zeros in the dtypes that encoders get. Masks are full, so that all of an encoder runs."""
    children = _tree.members(spec)
    if children is None and spec.dtype is None:
        return None  # A position that was dropped.
    if children is None:
        dtype = torch.int64 if is_text(spec) or holds_ids(spec) else torch.float32
        return torch.zeros((size, *spec.shape), dtype=dtype, device=device)
    batch = _tree.each(lambda member: example_batch(member, size, device), children)
    if padded_kind(spec):
        for key in batch.keys() & MASKS:
            batch[key] = torch.ones_like(batch[key], dtype=torch.bool)
        if LINKS in batch:
            batch[LINKS] = batch[LINKS].long()
    return batch


def output_shapes(encoder: nn.Module, spec: Spec) -> tuple[int, tuple[int, ...] | None]:
    """The width of an encoder's features, and the shape of its elements' embeddings, if any."""
    for weight in encoder.parameters():
        # If a user's module inside the encoder is on a device, move our layers there too.
        if not (weight.is_cpu or weight.is_meta):
            encoder.to(weight.device)
            break
    try:
        shapes = probe(encoder, partial(example_batch, spec))
    except (RuntimeError, KeyError, IndexError, AttributeError) as error:
        batch = f"(B, *{spec._shape})" if spec.dtype is not None else f"a batch of\n{spec!r}\n"
        raise ValueError(f"The encoder must take {batch}: {error!r}") from error
    is_pair = isinstance(shapes, tuple) and len(shapes) == 2 and isinstance(shapes[0], tuple)
    features, elements = shapes if is_pair else (shapes, None)
    if not isinstance(features, tuple) or len(features) != 1:
        raise ValueError(f"An encoder must give (B, k), got (B, *{features}). Add nn.Flatten().")
    return features[0], elements


class Members(nn.Module):
    """Encodes each member of a container, and concatenates the features in order of the keys."""

    def __init__(self, encoders: Mapping[Key, nn.Module]) -> None:
        super().__init__()
        # A list, since a user's key may be no valid name for a module.
        self._keys = sorted(encoders, key=str)
        self.encoders = nn.ModuleList(encoders[key] for key in self._keys)

    def forward(self, members: Tree) -> Tensor:
        pairs = zip(self._keys, self.encoders, strict=True)
        return torch.cat([features_of(encoder(members[key])) for key, encoder in pairs], dim=1)


_PLAIN = (nn.Flatten, nn.ModuleList, Members)


class Rows(nn.Module):
    """Applies an encoder to padded rows, whose mask may have any number of axes.

    The content of the padding never reaches the encoder. The results for padding rows are finite
    but meaningless, so the caller must mask them.
    """

    def __init__(self, encoder: nn.Module, row: Spec) -> None:
        super().__init__()
        self.encoder, self._is_blank = encoder, not has_leaves(row)
        self.width = 1 if self._is_blank else output_shapes(encoder, row)[0]
        self._only_flattens = all(type(module) in _PLAIN for module in encoder.modules())

    def forward(self, rows: Tree, mask: Tensor) -> Tensor:
        if self._is_blank:  # The only feature of an empty Dict is whether it is present.
            return mask[..., None].float()
        if self._only_flattens:
            return _on_all_rows(self.encoder, rows, mask)
        return on_present_rows(self.encoder, rows, mask)


def on_present_rows(module: nn.Module, rows: Tree, mask: Tensor) -> Tensor:
    """Apply a module to the rows that a mask keeps. Other rows get arbitrary finite results.

    Skipping the padding saves time, and keeps it out of a BatchNorm's statistics. Fewer than two
    rows have no statistics, so the module then runs in evaluation mode.
    """
    if is_tracing() or mask.is_meta:
        return _on_all_rows(module, rows, mask)
    count = int(mask.count_nonzero())
    with _evaluating(module) if count < 2 else nullcontext():
        if count in (0, mask.numel()):
            return _on_all_rows(module, rows, mask)
        results = features_of(module(_tree.map_plain(lambda x: x[mask], rows)))
    return results.new_zeros(*mask.shape, *results.shape[1:]).index_put((mask,), results)


@contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    # cuDNN has no backward pass for a recurrent layer that ran in evaluation mode.
    parts = [p for p in module.modules() if p.training and not isinstance(p, nn.RNNBase)]
    for part in parts:
        part.training = False
    try:
        yield
    finally:
        for part in parts:
            part.training = True


def _on_all_rows(module: nn.Module, rows: Tree, mask: Tensor) -> Tensor:
    flat = _tree.map_plain(lambda x: where_present(mask, x).flatten(0, mask.ndim - 1), rows)
    results = features_of(module(flat))
    return results.reshape(*mask.shape, *results.shape[1:])
