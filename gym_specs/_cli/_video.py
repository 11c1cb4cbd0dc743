"""An episode as a video."""

from __future__ import annotations

import importlib.util
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np

from gym_specs._files import write_atomically

_CODECS = {
    ".mp4": {"codec": "libx264", "pix_fmt_out": "yuv420p"},
    ".gif": {"codec": "gif", "pix_fmt_out": "rgb8"},
}


def check_can_film(path: Path) -> None:
    """Refuse before any episode is played."""
    if path.suffix.lower() not in _CODECS:
        raise ValueError(f"--video must end in {' or '.join(_CODECS)}, got {path.name!r}.")
    if importlib.util.find_spec("imageio_ffmpeg") is None:
        raise ImportError("--video needs an encoder. Run 'pip install imageio-ffmpeg'.")


class Film:
    """The frames that an environment draws."""

    def __init__(self, env: gym.Env) -> None:
        self._env, self._rate = env, env.metadata.get("render_fps") or 30
        self._frames: list[np.ndarray] = []

    def take_frame(self) -> None:
        frame = self._env.render()
        if not isinstance(frame, np.ndarray) or frame.shape[2:] != (3,) or frame.dtype != np.uint8:
            raise ValueError("This environment draws no RGB image of bytes. Leave --video out.")
        height, width = (size - size % 2 for size in frame.shape[:2])  # H.264 needs even sizes.
        self._frames.append(frame[:height, :width].copy())

    def save(self, path: Path) -> None:
        """Write the file whole, or not at all."""
        import imageio_ffmpeg

        height, width, _ = self._frames[0].shape
        with tempfile.TemporaryDirectory() as folder:
            draft = Path(folder, f"video{path.suffix}")
            options = {"fps": self._rate, "macro_block_size": 1, **_CODECS[path.suffix.lower()]}
            encoder = imageio_ffmpeg.write_frames(str(draft), (width, height), **options)
            for frame in (None, *self._frames):  # None starts it.
                encoder.send(frame)
            encoder.close()
            write_atomically(path, draft.read_bytes())
