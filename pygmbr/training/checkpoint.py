"""The file from which an interrupted training resumes."""

import io
import pickle
import time
from pathlib import Path
from typing import Any

import torch

from pygmbr.errors import PygmbrError
from pygmbr.files import write_atomically


class Checkpoint:
    """One file, replaced atomically. If `path` is None, nothing is saved."""

    def __init__(self, path: Path | None, interval_seconds: float) -> None:
        self.path, self.interval_seconds = path, interval_seconds
        self.saved_at = time.monotonic()

    def load(self) -> dict[str, Any] | None:
        if self.path is None or not self.path.exists():
            return None
        try:
            return torch.load(self.path, map_location="cpu", weights_only=True)
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError) as error:
            raise PygmbrError(f"{self.path} is corrupt. Delete it to restart training.") from error

    def is_due(self) -> bool:
        return time.monotonic() - self.saved_at >= self.interval_seconds

    def save(self, state: dict[str, Any]) -> None:
        if self.path is None:
            return
        # torch.save to a file reports a full disk as an unexplained RuntimeError.
        content = io.BytesIO()
        torch.save(state, content)
        with write_atomically(self.path) as temporary_path:
            temporary_path.write_bytes(content.getbuffer())
        self.saved_at = time.monotonic()
