"""A stand-in accelerator, device="fake": torch's PrivateUse1 backend over host memory.

Its tensors are plain torch.Tensor objects. Each kernel applies CUDA's placement rules, and then
runs torch's CPU kernel on the same bytes. Import it before the first backward pass.
"""

import collections
import contextlib
import functools
import sys
import types

import torch
from torch import Tensor
from torch.utils import backend_registration
from torch.utils._pytree import tree_map_only

backend_registration._setup_privateuseone_for_python_backend("fake")
torch.autograd.set_multithreading_enabled(False)
torch.fake.get_rng_state = lambda device=None: torch.get_rng_state()
torch.fake.set_rng_state = lambda state, device=None: None

DEVICE, CPU, aten = torch.device("fake", 0), torch.device("cpu"), torch.ops.aten
state = types.SimpleNamespace(float64=True, listeners=[])
_ON_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_storage_at = torch._C._construct_storage_from_data_pointer
# These only edit sizes and strides, so the CPU kernel serves as it is.
_VIEWS = {"as_strided", "view", "_reshape_alias", "unfold", "set_", "is_set_to", "view_as_real"}
_WAITS = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2", "unique_dim"}
_WAITS |= {"unique_consecutive", "bincount", "repeat_interleave"}
_INDEXING = {"index", "_index_put_impl_"}


class DeviceAssert(RuntimeError):
    """On CUDA this comes later, and every CUDA call of the process fails after it."""


@contextlib.contextmanager
def counting():
    """Counts "kernel", "wait" (item, bool, nonzero, masks), "d2h", "h2d", and the copies' bytes."""
    counts = collections.Counter()
    state.listeners.append(lambda kind, n, op: counts.update({kind: n}))
    try:
        yield counts
    finally:
        state.listeners.pop()


@contextlib.contextmanager
def without_float64():
    """As on Apple's MPS."""
    before, state.float64 = state.float64, False
    try:
        yield
    finally:
        state.float64 = before


def _note(kind, op, tensor=None):
    for listener in state.listeners:
        listener(kind, 1, op)
        if tensor is not None:
            listener(kind + "_bytes", tensor.nbytes, op)


def _relabel(storage, device):
    alias = _storage_at(storage.data_ptr(), device, storage.nbytes())
    alias.owner = storage
    return alias


def _point(tensor, storage, like):
    layout = like.storage_offset(), like.shape, like.stride()
    aten.set_.source_Storage_storage_offset.redispatch(_ON_CPU, tensor, storage, *layout)
    return tensor


def _host(x):
    return _point(torch.empty(0, dtype=x.dtype, device=CPU), _relabel(x.untyped_storage(), CPU), x)


def _device(x, into=None):
    if x.dtype is torch.float64 and not state.float64:
        raise TypeError("Cannot convert a MPS Tensor to float64 dtype (stand-in).")
    into = torch._C._acc.create_empty_tensor((0,), x.dtype) if into is None else into
    return _point(into, _relabel(x.untyped_storage(), DEVICE), x)


def _kernel(op, name, written, *args, **kwargs):
    def lower(x, key):
        if isinstance(x, (list, tuple)):
            return [lower(part, key) for part in x]
        if isinstance(x, torch.Generator):
            raise RuntimeError("Expected a 'fake' device type for generator but found 'cpu'")
        if not isinstance(x, Tensor):
            return CPU if isinstance(x, torch.device) else x
        is_index = name in _INDEXING and key == 1
        if not x.is_cpu:
            if is_index and x.dtype in (torch.bool, torch.uint8):
                _note("wait", op)
            if key not in written:
                return _host(x)
            host = _host(x) if x.numel() else torch.empty(x.shape, dtype=x.dtype, device=CPU)
            outputs.append((x, host))
            return host
        if is_index:
            _note("h2d", op, x)
        elif x.ndim or key in written or (name in _INDEXING and key == 0):
            raise RuntimeError(
                f"Expected all tensors to be on the same device, fake:0 and cpu: {op}"
            )
        return x

    outputs = []
    args = [lower(x, key) for key, x in enumerate(args)]
    kwargs = {key: lower(x, key) for key, x in kwargs.items()}
    if not name.startswith("empty"):
        _note("wait" if name in _WAITS else "kernel", op)
    if name == "_assert_async" and not args[0]:
        raise DeviceAssert(f"device-side assert triggered: {args[1:]}")
    if "Tensor" in op._overloadname and any(isinstance(x, (int, float)) for x in args[:2]):
        op = op.overloadpacket  # The dispatcher has unwrapped a number.
    result = op(*args, **kwargs)
    for x, host in outputs:
        if x.shape != host.shape:
            _device(host, x)
    given = {id(host): x for x, host in outputs}
    lift = lambda x: given[id(x)] if id(x) in given else _device(x)  # noqa: E731
    return lift(result) if type(result) is Tensor else tree_map_only(Tensor, lift, result)


def _copy(source, target, non_blocking=False):
    if source.is_cpu or target.is_cpu:  # CUDA changes the dtype on the host.
        if source.numel():
            _note("h2d" if source.is_cpu else "d2h", "copy", target if source.is_cpu else source)
    else:
        _note("kernel", "copy")
    (target if target.is_cpu else _host(target)).copy_(source if source.is_cpu else _host(source))
    return target


def _resize(x, size, memory_format=None):
    return _device(_host(x).clone().resize_(size), x)


_library = torch.library.Library("aten", "IMPL")
_library.impl("_copy_from", _copy, "PrivateUse1")
_library.impl("resize_", _resize, "PrivateUse1")
for _key in ("PrivateUse1", "AutogradPrivateUse1"):  # Module.to keeps its Parameters, as on CUDA.
    _library.impl(
        "_has_compatible_shallow_copy_type", lambda a, b: not (a.is_meta or b.is_meta), _key
    )
for _full in torch._C._dispatch_get_all_op_names():
    _name, _, _overload = _full.removeprefix("aten::").partition(".")
    _has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, _full)
    if not _full.startswith("aten::") or _name == "resize_" or _has("CompositeImplicitAutograd"):
        continue
    if _has("CPU") or _name in ("convolution", "convolution_backward"):
        _op = getattr(getattr(aten, _name), _overload or "default")
        _written = {
            argument.name if argument.kwarg_only else position
            for position, argument in enumerate(_op._schema.arguments)
            if argument.alias_info and argument.alias_info.is_write
        }
        _run = functools.partial(_kernel, _op, _name, _written)
        if _name in _VIEWS:
            _run = functools.partial(_op.redispatch, _ON_CPU)
        _library.impl(_op, _run, "PrivateUse1")


def _lstm_cell(input_gates, hidden_gates, cell, input_bias=None, hidden_bias=None):
    """torch calls this fused kernel on any device but the CPU."""
    gates = input_gates + hidden_gates + (0 if input_bias is None else input_bias + hidden_bias)
    admit, forget, new, show = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * new.tanh()
    return show.sigmoid() * cell.tanh(), cell, gates


for _key in ("PrivateUse1", "AutogradPrivateUse1"):
    _library.impl("_thnn_fused_lstm_cell", _lstm_cell, _key)

# Python cannot register an allocator, which deepcopy and torch.load would ask for.
_clone, _to = torch.UntypedStorage.clone, torch.UntypedStorage.to
torch.UntypedStorage.clone = lambda s: (
    _relabel(_clone(_relabel(s, CPU)), DEVICE) if s.device == DEVICE else _clone(s)
)
torch.UntypedStorage.to = lambda s, *, device, **options: (
    _relabel(_clone(_relabel(s, CPU)), DEVICE)
    if torch.device(device).type == "fake"
    else _to(s, device=device, **options)
)


def let_sb3_find_it():
    """Make ``device="auto"`` choose this device, as it would a GPU."""
    import stable_baselines3.common.utils

    get_device = stable_baselines3.common.utils.get_device
    for name, module in list(sys.modules.items()):
        if name.startswith("stable_baselines3") and vars(module).get("get_device") is get_device:
            module.get_device = lambda device="auto": (
                DEVICE if device == "auto" else get_device(device)
            )
