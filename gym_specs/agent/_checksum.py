"""A checksum inside an ``.onnx``, of all its other bytes. A ``.pt2`` is a zip, and has its own."""

from __future__ import annotations

import zlib

from gym_specs import _config

# The metadata key, and what stands in the value's place while the sum is taken.
CHECKSUM, BLANK = "gym_specs_checksum", "crc32:????????"


def _sum_of(blank: bytes) -> str:
    return f"crc32:{zlib.crc32(blank):08x}"


def with_checksum(blank: bytes) -> bytes:
    """A file whose metadata has ``BLANK``, with the sum in its place."""
    return _sum_of(blank).encode().join(blank.rsplit(BLANK.encode(), 1))


def warn_if_changed(content: bytes, stated: str | None) -> None:
    """It is no error, since people quantize files."""
    if stated and _sum_of(BLANK.encode().join(content.rsplit(stated.encode(), 1))) != stated:
        _config.warn(
            "This file has changed since its export, so the agent may act otherwise. Unless you "
            "changed it, as by quantizing it, copy or export it again."
        )
