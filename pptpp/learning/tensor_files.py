"""Files of named tensors with a JSON header, for models and checkpoints. They hold no code."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from pptpp.errors import Error
from pptpp.writing import FilePath, Output, replacing

FORMAT = 2


def _holds_model(path: Path) -> bool:
    try:
        with safetensors.safe_open(path, "pt") as file:
            return (file.metadata() or {}).get("pptpp") == "model"
    except safetensors.SafetensorError:
        return False


MODEL = Output("a saved model", _holds_model)
# Whatever lies there is resumed from before it is replaced, and that refuses any other file.
CHECKPOINT = Output("a checkpoint", lambda path: True)


def write_tensors(
    path: FilePath, kind: str, tensors: Mapping[str, Tensor], header: Mapping[str, Any]
) -> None:
    """Write the file whole or not at all."""
    # safetensors refuses tensors that share memory, as tied weights do.
    copies = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
    text = json.dumps(header)
    metadata = {"pptpp": kind, "format": str(FORMAT), "header": text}
    content = safetensors.torch.save(copies, metadata | {"sha256": _digest(text, copies)})
    with replacing(path) as file:
        file.write(content)


def read_tensors(path: FilePath, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the header of a file that `write_tensors` wrote as `kind`.

    The header's "format" is the file's, which may be an earlier one.
    """
    name, source = os.fspath(path), Path(path).expanduser()
    if not os.path.isfile(source):
        raise Error(f"{name}: there is no such file.")
    try:
        with safetensors.safe_open(source, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {key: file.get_tensor(key).clone() for key in list(file.keys())}
    except (safetensors.SafetensorError, OSError) as problem:
        raise Error(f"{name} is not a pptpp {kind}, or it is damaged ({problem}).") from problem
    if metadata.get("pptpp") != kind:
        raise Error(f"{name} holds tensors, but it is not a pptpp {kind}.")
    if metadata.get("format") not in [str(version + 1) for version in range(FORMAT)]:
        raise Error(
            f"{name} is in format {metadata.get('format')}, and this pptpp reads up to {FORMAT}. "
            "Upgrade pptpp."
        )
    text = metadata.get("header", "")
    if metadata.get("sha256") != _digest(text, tensors):
        raise Error(f"{name} is damaged: its content does not match its checksum.")
    return tensors, json.loads(text) | {"format": int(metadata["format"])}


def group(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """The tensors called `prefix/name`, by name."""
    start = f"{prefix}/"
    return {key[len(start) :]: value for key, value in tensors.items() if key.startswith(start)}


def grouped(**groups: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors of all `groups`, each called `group/name`."""
    return {f"{each}/{name}": value for each in groups for name, value in groups[each].items()}


def _digest(text: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, value in sorted(tensors.items()):
        digest.update(f"{name}{value.dtype}{list(value.shape)}".encode())
        if value.numel():
            digest.update(value.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
