"""Opening, checking and running the two kinds of agent file, ``.pt2`` and ``.onnx``."""

from __future__ import annotations

import importlib.util
import io
import os
import sys
import threading
import zlib
from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np

from gym_specs._arrays import as_array, as_tensor

# The manifest's name: an extra file of a .pt2 archive, and a metadata key of an ONNX model.
MANIFEST = "gym_specs_agent.json"


# An .onnx holds a checksum of its other bytes under this metadata key. BLANK is the placeholder
# that the value has while the checksum is computed. A .pt2 is a zip, which has its own checksums.
CHECKSUM, BLANK = "gym_specs_checksum", "crc32:????????"


class Runtime(ABC):
    """A program that maps named batches of arrays to named batches of arrays."""

    #: The text of the manifest, or None if the file has none.
    manifest: str | None

    @abstractmethod
    def run(self, outputs: list[str], inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        """The outputs with these names, in this order."""


class FileRuntime(Runtime):
    """A runtime for the bytes of a file. It is pickled as those bytes and its device."""

    #: Whether the file fails a checksum that did not keep it from opening.
    has_changed = False

    def __init__(self, content: bytes, device: str) -> None:
        self._content, self._device = content, device

    def __reduce__(self) -> tuple[type, tuple[bytes, str]]:
        return type(self), (self._content, self._device)


def manifest_in_archive(content: bytes) -> str | None:
    """The manifest of a ``.pt2``. To read it needs no torch, and unpickles nothing."""
    import zipfile  # Imported here, so that an .onnx agent starts sooner.

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(f"{damaged} fails its checksum")
            names = [name for name in archive.namelist() if name.endswith(f"/{MANIFEST}")]
            return archive.read(names[0]).decode() if names else None
    except Exception as error:  # For a damaged directory, zipfile raises errors of any class.
        raise ValueError(f"It is truncated, or is no torch archive: {error}.") from error


class TorchRuntime(FileRuntime):
    """Runs a ``torch.export`` archive. One without a manifest is never handed to torch."""

    def __init__(self, content: bytes, device: str) -> None:
        super().__init__(content, device)
        try:
            import torch
            from torch.export.passes import move_to_device_pass
        except ImportError as error:
            raise ImportError(
                "A .pt2 agent needs torch. Run 'pip install torch', or export to .onnx, which "
                "needs only onnxruntime."
            ) from error
        self.manifest = manifest_in_archive(content)
        if self.manifest is None:
            return
        try:
            program = torch.export.load(io.BytesIO(content))
        except Exception as error:
            raise ValueError(
                f"torch {torch.__version__} cannot read its program: {error} Use a torch as new "
                "as the one that wrote it."
            ) from error
        if torch.device(device).type != "cpu":
            program = move_to_device_pass(program, torch.device(device))
        self._module = program.module()
        self._lock = threading.Lock()  # torch 2.9 cannot check its inputs in two threads at once.

    def run(self, outputs: list[str], inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        import torch

        tensors = {name: as_tensor(array).to(self._device) for name, array in inputs.items()}
        with self._lock, torch.no_grad():
            results = self._module(tensors)
        return [as_array(results[name]) for name in outputs]


class OnnxRuntime(FileRuntime):
    """Runs an ONNX model."""

    def __init__(self, content: bytes, device: str) -> None:
        super().__init__(content, device)
        require_extra("onnxruntime")
        import onnxruntime

        kind, _, index = device.partition(":")
        provider = f"{kind.upper()}ExecutionProvider"
        if provider not in onnxruntime.get_available_providers():
            raise ValueError(
                f"This onnxruntime cannot run on {device!r}. Use device='cpu', or for CUDA "
                "install onnxruntime-gpu."
            )
        settings = {} if kind == "cpu" else {"device_id": int(index or 0)}
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = _thread_count()
        options.log_severity_level = 3  # Errors only.
        try:
            self._session = onnxruntime.InferenceSession(content, options, [(provider, settings)])
            metadata = self._session.get_modelmeta().custom_metadata_map
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise ValueError(
                f"It is truncated, or is no model that onnxruntime can run: {error}"
            ) from error
        if provider not in self._session.get_providers():
            raise ValueError(
                f"onnxruntime lists {provider} but cannot start it, and would run on the CPU. Its "
                "log says what it lacks. Install that, or use device='cpu'."
            )
        self._session.disable_fallback()
        self.manifest = metadata.get(MANIFEST)
        if stated := metadata.get(CHECKSUM):
            self.has_changed = _checksum(_replace_last(content, stated, BLANK)) != stated

    def run(self, outputs: list[str], inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        return self._session.run(outputs, inputs)


def _thread_count() -> int:
    """The number of threads that torch uses or would use. With 0, onnxruntime chooses."""
    if (torch := sys.modules.get("torch")) is not None:
        return torch.get_num_threads()
    stated = os.environ.get("OMP_NUM_THREADS", "")
    return int(stated) if stated.isdecimal() else 0


RUNTIMES: dict[str, type[FileRuntime]] = {".pt2": TorchRuntime, ".onnx": OnnxRuntime}


def manifest_of(path: Path) -> str | None:
    """The text of a file's manifest, without torch."""
    suffix, content = suffix_of(path), path.read_bytes()
    if suffix == ".pt2":
        return manifest_in_archive(content)
    return OnnxRuntime(content, "cpu").manifest


def suffix_of(path: Path) -> str:
    """The suffix that says which format an agent's file has."""
    suffix = path.suffix.lower()
    if suffix not in RUNTIMES:
        raise ValueError(
            f"An agent's file must end in {' or '.join(RUNTIMES)}, got {path.name!r}. The suffix "
            "chooses the format."
        )
    return suffix


def require_extra(*packages: str) -> None:
    """Raise unless these packages of the extra ``onnx`` are installed."""
    missing = [name for name in packages if importlib.util.find_spec(name) is None]
    if missing:
        raise ImportError(
            f"An .onnx agent needs the extra 'onnx'. Run 'pip install {' '.join(missing)}', or "
            "export to .pt2."
        )


def _checksum(blank: bytes) -> str:
    return f"crc32:{zlib.crc32(blank):08x}"


def _replace_last(content: bytes, old: str, new: str) -> bytes:
    return new.encode().join(content.rsplit(old.encode(), 1))


def with_checksum(blank: bytes) -> bytes:
    """Replace the placeholder ``BLANK`` in a file by the file's checksum."""
    return _replace_last(blank, BLANK, _checksum(blank))
