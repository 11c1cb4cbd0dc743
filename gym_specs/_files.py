"""What the scaler file and the agent file have in common."""

import os
import uuid
from pathlib import Path


def write_whole(path: Path, content: bytes) -> None:
    """Write a file whole or not at all, so that an older one is never left damaged."""
    target = path.expanduser().resolve()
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


def refuse_newer(version: int, newest: int) -> None:
    """Raise if a file's format is one that this release cannot know."""
    if version > newest:
        raise ValueError(
            f"It has format version {version}, which is newer than {newest}. Upgrade gym-specs."
        )
