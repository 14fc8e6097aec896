"""Compares what a pipeline streams with what a format's own package reads."""

import json
import subprocess
from dataclasses import dataclass, field

import safetensors

from locations import DUMP_TENSORS

PASSES = 2
DEFAULT_ALIGNMENT = 64


@dataclass(frozen=True)
class Tensor:
    dtype: str
    shape: list[int]
    data: bytes = field(repr=False)


def read_safetensors(path):
    entries = safetensors.deserialize(path.read_bytes())
    return {name: Tensor(it["dtype"], it["shape"], it["data"]) for name, it in entries}


def numbered(stack, count):
    return [f"{stack}.{number}" for number in range(count)]


def check_stage(dump, name, expected, alignment):
    stage = json.loads(dump.readline())
    assert stage["name"] == name
    names = []
    for _ in range(stage["part_count"]):
        part = json.loads(dump.readline())
        tensor = expected[part["name"]]
        assert (part["dtype"], part["shape"]) == (tensor.dtype, tensor.shape), part
        assert part["size"] == len(tensor.data), part
        assert part["address"] % alignment == 0, part
        # Apart from the assert, so that pytest does not try to show megabytes of differences.
        same_bytes = dump.read(part["size"]) == tensor.data
        assert same_bytes, part
        names.append(part["name"])
    assert sorted(names) == sorted(expected)


def check_streaming(paths, tensors, layers, reading, alignment=0, prefix=None):
    """Each pass must bring these layers in order, and all the other tensors must be resident."""
    resident = dict(tensors)
    stages = {
        layer: {name: resident.pop(name) for name in tensors if name.startswith(f"{layer}.")}
        for layer in layers
    }
    assert resident and all(stages.values())

    command = [DUMP_TENSORS, paths, str(PASSES), reading, str(alignment), *filter(None, [prefix])]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as dump:
        for name, expected in [*stages.items()] * PASSES + [("", resident)]:
            check_stage(dump.stdout, name, expected, alignment or DEFAULT_ALIGNMENT)
        assert not dump.stdout.read(1)
    assert dump.returncode == 0
