"""Atomic writes and version checks, for scaler files and agent files."""

import os
import shutil
import uuid
from pathlib import Path


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file atomically, so that a failure never damages an existing one.

    An existing file keeps its permissions.
    """
    try:
        _write_and_rename(path.expanduser().resolve(), content)
    except OSError as error:  # Name the user's file in the error, not the temporary one.
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None


def _write_and_rename(target: Path, content: bytes) -> None:
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def refuse_newer(version: int, newest: int) -> None:
    """Raise if a file's format version is newer than this release can read."""
    if version > newest:
        raise ValueError(
            f"It has format version {version}, which is newer than {newest}. Upgrade gym-specs."
        )
