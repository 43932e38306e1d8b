"""python_files.py CHECKPOINT: loads a checkpoint, and takes one tensor through a file."""

import sys
import tempfile
from pathlib import Path

import gpumem

with gpumem.Context() as context, tempfile.TemporaryDirectory() as folder:
    weights = context.load_safetensors(sys.argv[1])
    for name, buffer in weights.items():
        print(name, buffer.shape, buffer.dtype)

    path = Path(folder) / "bias.bin"
    weights["bias"].read_to_file(path)
    tail = context.empty(2, "float32")
    tail.write_from_file(path, offset=4)  # all but the first of three elements
    print(tail.to_numpy())
