"""The one-file model format: a safetensors file with a JSON description. Reading it runs no code."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from vision_uq.model_file import migrations
from vision_uq.runtime.errors import ModelFileError
from vision_uq.runtime.files import write_bytes

FORMAT_VERSION = 5
# The task of a file that holds an unfinished training run.
CHECKPOINT = "checkpoint"
_KEY = "vision_uq"
# A file holds its own checksum, which is taken with this in its place.
_BLANK_CHECKSUM = "crc32:00000000"
_WRAP = "Load it into your network, give that to vision_uq.wrap_segmenter or wrap_relocaliser, and save the result."
# What torch.save writes: a zip archive, or in its older form a pickle.
_TORCH_STARTS = (b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


@dataclass(frozen=True)
class ModelFile:
    """`data_folder` is where the file says that its training data is. It is never written."""

    task: str
    description: Mapping[str, Any]
    tensors: Mapping[str, Tensor]
    data_folder: Path | None = None


def write_model_file(path: Path, model: ModelFile) -> None:
    # Copies, since safetensors refuses the tied weights that a user's network may have.
    tensors = {
        name: x.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, x in model.tensors.items()
    }
    header = {"format_version": FORMAT_VERSION, "checksum": _BLANK_CHECKSUM, "task": model.task, **model.description}
    content = safetensors.torch.save(tensors, {_KEY: json.dumps(header, allow_nan=False)})
    write_bytes(path, content.replace(_BLANK_CHECKSUM.encode(), _checksum(content).encode(), 1), durable=True)


def read_model_file(path: Path) -> ModelFile:
    """The file's content in today's format, whichever version it was written in."""
    if not path.is_file():
        raise ModelFileError(f"There is no model file at {path}. Training writes one, as OUT/model.safetensors.")
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            if _KEY not in metadata:
                raise ModelFileError(f"{path} holds weights, but is not a vision-uq model. {_WRAP}")
            header = json.loads(metadata[_KEY])
            if header["format_version"] > FORMAT_VERSION:
                raise ModelFileError(f"{path} has format version {header['format_version']}. Upgrade vision-uq.")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
        if not _is_intact(path, header, tensors):
            raise ModelFileError(f"{path} is damaged: it fails its checksum. Copy it again.")
        migrations.migrate(header, tensors, FORMAT_VERSION)
        del header["format_version"]
        task = header.pop("task")
        data_folder = header.pop("data_folder", None)
        return ModelFile(task, header, tensors, data_folder)
    except (safetensors.SafetensorError, json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
        with path.open("rb") as start:
            if start.read(4).startswith(_TORCH_STARTS) and path.suffix.lower() != ".zip":
                raise ModelFileError(f"{path} is PyTorch's own format, and not a model file. {_WRAP}") from None
        if path.suffix.lower() == ".onnx":
            raise ModelFileError(
                f"{path} is for ONNX Runtime. Give the model file that it was exported from."
            ) from None
        raise ModelFileError(f"{path} is damaged or is not a model file ({error}). Copy it again.") from error


def _is_intact(path: Path, header: dict[str, Any], tensors: dict[str, Tensor]) -> bool:
    if (stored := header.pop("checksum", None)) is None:
        return migrations.is_intact(header, tensors)
    return stored == _checksum(path.read_bytes().replace(stored.encode(), _BLANK_CHECKSUM.encode(), 1))


def _checksum(content: bytes) -> str:
    return f"crc32:{zlib.crc32(content):08x}"
