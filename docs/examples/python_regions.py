"""A trainer and a generator take turns on memory that holds only one of them.

The argument is a module with the `add` of tests/support/test_kernels.cu.
"""

import sys

import numpy as np

import gpumem

COUNT = 1 << 19  # 2 MiB of float32


def run(limit: str | None) -> tuple[list[bytearray], int]:
    with gpumem.Context(limit=limit) as context:
        kernel, stream = context.load_module(sys.argv[1]).kernel("add"), context.stream()

        def add(x: gpumem.Buffer, y: gpumem.Buffer, total: gpumem.Buffer) -> None:
            arguments = gpumem.reads(x), gpumem.reads(y), total, len(total)
            kernel(*arguments, grid=1, block=256, stream=stream)

        weights = context.from_host(np.linspace(0, 1, COUNT, dtype="float32"))
        training, generation = context.region("training"), context.region("generation")

        cache = context.empty((4, COUNT), "float32", region=generation)
        with stream.capture() as generate:
            cache.fill(0, stream=stream)
            for step in range(1, 4):
                add(weights, cache[step - 1], cache[step])
        if limit:
            generation.pause(discard=True)
        moments = context.zeros((4, COUNT), "float32", region=training)

        answers = []
        for turn in range(3):
            add(weights, moments[turn], moments[turn + 1])
            add(moments[turn], moments[turn + 1], weights)
            if limit:
                training.pause()
                generation.resume()
            generate.launch(stream)
            answers.append(cache[3].to_bytes())
            if limit:
                generation.pause(discard=True)
                training.resume(keep_host_memory=True)
        return [*answers, moments.to_bytes()], context.stats().peak_reserved_bytes >> 20


(expected, unlimited_peak), (results, peak) = run(None), run("10MiB")
assert results == expected
assert len({bytes(result) for result in results}) == 4
print(f"the same results in {peak} MiB as in {unlimited_peak} MiB")
