"""What the files of scalers, agents and models have in common."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file whole or not at all."""
    with replacing(path) as file:
        file.write(content)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A draft that takes a file's place once it is whole, so an older one is never left damaged.

    An older file's permissions stay.
    """
    target = path.expanduser().resolve()
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise ValueError(
            f"{str(path)!r} is a device or a pipe, and would be replaced. Name a file."
        )
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("x+b") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:  # It would name the draft, which the user does not know.
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        if draft.exists():
            draft.unlink()


def refuse_newer(version: int, newest: int) -> None:
    """Raise if a file's format version is newer than this release can read."""
    if version > newest:
        raise ValueError(
            f"It has format version {version}, which is newer than {newest}. Upgrade gym-specs."
        )
