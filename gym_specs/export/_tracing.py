"""Any network, made fit for ``torch.export``, traced, and saved as an archive."""

from __future__ import annotations

import copy
import io
import logging
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.distributions.utils import lazy_property
from torch.export import ExportedProgram
from torch.fx import Node
from torch.overrides import TorchFunctionMode

from gym_specs import _tree
from gym_specs._tree import Value
from gym_specs.scalers import ObservationScaler

# How far up the stack the caller of torch.enable_grad is, seen from a TorchFunctionMode.
_FRAMES_TO_A_SWITCH = 4


def uncompiled(module: nn.Module) -> nn.Module:
    """The module inside ``torch.compile``, or the module itself."""
    return getattr(module, "_orig_mod", module)


def frozen_copy(network: nn.Module) -> nn.Module:
    """A copy for inference on the CPU, without optimizers and without ``torch.compile``."""
    memo: dict[int, object] = {
        id(value): None
        for module in network.modules()
        for value in vars(module).values()
        if isinstance(value, torch.optim.Optimizer)
    }
    for module in network.modules():
        # SB3 only built its networks from these, and a factory may own what cannot be copied.
        if (arguments := vars(module).get("features_extractor_kwargs")) is not None:
            memo[id(arguments)] = arguments
    with _DetachedCopies():
        copied = copy.deepcopy(network, memo)
    for module in list(copied.modules()):
        for name, child in list(module._modules.items()):
            module._modules[name] = None if child is None else uncompiled(child)
        if isinstance(module, ObservationScaler):
            module._mark_constant()
    return copied.cpu().eval().requires_grad_(False)


@contextmanager
def traceable() -> Iterator[None]:
    """Switch off what branches on values or starts a compiler inside ``predict``."""
    validates = Distribution._validate_args
    Distribution.set_default_validate_args(False)
    try:
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):
            yield
    finally:
        Distribution.set_default_validate_args(validates)


class _DetachedCopies(TorchFunctionMode):
    """Lets ``deepcopy`` pass the results that a policy keeps from its last update."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


class NoLazyGradients(TorchFunctionMode):
    """Keeps a distribution's lazy properties from switching gradients on, and off again.

    torch.export compiles the whole graph anew for each such switch.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch._C._set_grad_enabled:
            frames = islice(traceback.walk_stack(sys._getframe()), _FRAMES_TO_A_SWITCH)
            if any(frame.f_code is lazy_property.__get__.__code__ for frame, _ in frames):
                return None
        return func(*args, **(kwargs or {}))


# With an example batch of 1, torch would fix that size.
EXAMPLE_BATCH = 2


def trace(module: nn.Module, example: Value, is_static: bool = False) -> ExportedProgram:
    """The program of a module with one argument, for any size of the batch unless it is static."""
    batch = torch.export.Dim("batch")
    shapes = None if is_static else (_tree.build(lambda *_: {0: batch}, example),)
    with traceable(), without_torch_chatter():
        module(example)  # What steps make on first use must not be made of a trace's tensors.
        try:
            program = torch.export.export(module, (example,), dynamic_shapes=shapes, strict=False)
        except Exception as error:
            raise ValueError(
                "torch.export cannot trace this policy. Its networks must take a batch of any "
                f"size, and must not branch on values or leave torch. The cause: {error}"
            ) from error
    _drop_what_is_unused(program)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It holds the user's paths and source lines.
    keys = "".join(_tree.text(path) for path, _ in _tree.leaves(example))
    if set(keys) & set("'\"\\"):
        # Given examples, torch writes the keys into Python source without escaping them.
        program.example_inputs = None
    return program


def _drop_what_is_unused(program: ExportedProgram) -> None:
    """Take out critics, targets and all other tensors that do not lead to the result."""
    graph, signature = program.graph, program.graph_signature
    # torch keeps these for their side effects, which a program for inference does not need.
    idle = (torch.ops.aten.detach_.default, torch.ops.aten._assert_tensor_metadata.default)
    graph.eliminate_dead_code(lambda node: node.is_impure() and node.target not in idle)
    placeholders = graph.find_nodes(op="placeholder")
    for node, spec in list(zip(placeholders, signature.input_specs, strict=True)):
        if spec.target is None:  # An argument of the program.
            continue
        store = program.state_dict if spec.target in program.state_dict else program.constants
        if node.users and store[spec.target].numel() == 0:
            _replace_by_zeros(node, store[spec.target])
        if not node.users:
            graph.erase_node(node)
            signature.input_specs.remove(spec)
            del store[spec.target]
    program.graph_module.recompile()


def _replace_by_zeros(node: Node, empty: Tensor) -> None:
    """torch cannot save empty tensors of several dtypes, so the program makes them itself."""
    graph = node.graph
    with graph.inserting_before(next(other for other in graph.nodes if other.op != "placeholder")):
        zeros = graph.call_function(
            torch.ops.aten.zeros.default, (list(empty.shape),), {"dtype": empty.dtype}
        )
    zeros.meta = {**next(iter(node.users)).meta, "val": node.meta["val"]}
    node.replace_all_uses_with(zeros)


def as_archive(program: ExportedProgram, extra_files: dict[str, str] | None = None) -> bytes:
    """The content of a ``.pt2`` file."""
    buffer = io.BytesIO()
    with without_torch_chatter():
        torch.export.save(program, buffer, extra_files=extra_files)
    return buffer.getvalue()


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
