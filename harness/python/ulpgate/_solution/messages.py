"""What both sides of a solution's check need: its files, and the messages between them."""

import importlib.util
import io
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import Any

import torch


def send(connection: Connection, message: Any) -> None:
    buffer = io.BytesIO()
    torch.save(message, buffer)
    connection.send_bytes(buffer.getbuffer())


def receive(connection: Connection) -> Any:
    """It takes tensors and plain values alone, so the other side can run no code here."""
    return torch.load(io.BytesIO(connection.recv_bytes()), weights_only=True)


def load_file(path: Path, name: str) -> ModuleType:
    """Triton reads a kernel's source from its file, so this is a real import."""
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("it is no Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def built(model: Any, arguments: Any, seed: int, dtype: Any, device: Any) -> Any:
    """Both models start from one seed, and so get the same weights."""
    torch.manual_seed(seed)
    return model(*arguments).to(device=device, dtype=dtype)
