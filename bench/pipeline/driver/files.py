"""Writes safetensors files with the sizes of SmolLM2-135M."""

import json
import os
from pathlib import Path

LAYER_BYTES = 7_080_192
TENSORS_IN_LAYER = 9
RESIDENT_BYTES = 56_624_256
PAGE = 4096


def write_model(path: Path, layers: int, resident_bytes: int = 0, sparse: bool = False) -> Path:
    tensor_bytes = LAYER_BYTES // TENSORS_IN_LAYER
    sizes = {
        f"layers.{layer}.weight{tensor}": tensor_bytes
        for layer in range(layers)
        for tensor in range(TENSORS_IN_LAYER)
    }
    if resident_bytes:
        sizes["embeddings"] = resident_bytes

    entries, end = {}, 0
    for name, size in sizes.items():
        entries[name] = {"dtype": "BF16", "shape": [size // 2], "data_offsets": [end, end + size]}
        end += size
    # Data starts 8 bytes into a page and sizes are multiples of 256, so no tensor starts on one.
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % PAGE)

    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        if sparse:
            file.truncate(file.tell() + end)
        else:
            file.writelines(os.urandom(size) for size in sizes.values())
        file.flush()
        os.fsync(file.fileno())
    return path
