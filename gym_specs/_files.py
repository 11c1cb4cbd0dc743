"""What the scaler file and the agent file have in common."""

import os
import shutil
import uuid
from pathlib import Path


def write_whole(path: Path, content: bytes) -> None:
    """Write a file whole or not at all, so that an older one is never left damaged.

    An older file's permissions stay.
    """
    try:
        _write_through_a_draft(path.expanduser().resolve(), content)
    except OSError as error:  # It would name the draft, which the user does not know.
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None


def _write_through_a_draft(target: Path, content: bytes) -> None:
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def refuse_newer(version: int, newest: int) -> None:
    """Raise if a file's format is one that this release cannot know."""
    if version > newest:
        raise ValueError(
            f"It has format version {version}, which is newer than {newest}. Upgrade gym-specs."
        )
