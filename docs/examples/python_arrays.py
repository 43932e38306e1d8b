"""Views and kernels. The argument is a module with the `add` of tests/support/test_kernels.cu."""

import sys

import numpy as np

import gpumem

with gpumem.Context() as context:
    values = context.from_host(np.arange(6, dtype="float32").reshape(2, 3))
    values[1].fill(7)
    assert values.to_numpy().tolist() == [[0, 1, 2], [7, 7, 7]]

    path = sys.argv[1]
    x, y, total = values[0], values[1], context.zeros(3, "float32")
    add = context.load_module(path).kernel("add")
    add(gpumem.reads(x), gpumem.reads(y), total, len(x), grid=1, block=256)
    assert total.to_numpy().tolist() == [7, 8, 9]
