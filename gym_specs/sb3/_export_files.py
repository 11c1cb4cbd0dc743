"""A module as the bytes of a file, and those bytes at their path."""

from __future__ import annotations

import io
import logging
import os
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram

from gym_specs import _tree
from gym_specs.sb3._export_actor import drop_unread_weights, traceable

# With an example batch of 1, torch would fix that size.
EXAMPLE_BATCH = 2


def trace(module: nn.Module, example: Any) -> ExportedProgram:
    """The program of a module with one argument, for any size of the batch."""
    batch = torch.export.Dim("batch")
    shapes = _tree.build(lambda *_: {0: batch}, example)
    with traceable(), without_torch_chatter():
        drop_unread_weights(module, lambda: module(example))
        try:
            program = torch.export.export(
                module, (example,), dynamic_shapes=(shapes,), strict=False
            )
        except Exception as error:
            raise ValueError(
                "torch.export cannot trace this policy. Its networks must take a batch of any "
                f"size, and must not branch on values or leave torch. The cause: {error}"
            ) from error
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It would ship this machine's paths and source lines.
    keys = "".join(_tree.text(path) for path, _ in _tree.leaves(example))
    if set(keys) & set("'\"\\"):
        # Given examples, torch writes the keys into Python source without escaping them.
        program.example_inputs = None
    return program


def as_archive(program: ExportedProgram, extra_files: dict[str, str] | None = None) -> bytes:
    """The content of a ``.pt2`` file."""
    buffer = io.BytesIO()
    with without_torch_chatter():
        torch.export.save(program, buffer, extra_files=extra_files)
    return buffer.getvalue()


def write(path: Path, content: bytes) -> None:
    """Write a file whole or not at all, so that an older one is never left damaged."""
    target = path.resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def without_torch_chatter() -> Iterator[None]:
    """Hide what the exporters say about their own insides. The self-check judges the result."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)
