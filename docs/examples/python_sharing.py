import multiprocessing
from multiprocessing.queues import Queue

import numpy

import gpumem


def brighten(inbox: "Queue[gpumem.Buffer]", outbox: "Queue[tuple[int, ...]]") -> None:
    image = inbox.get()
    image[0].fill(255)
    outbox.put(image.shape)


if __name__ == "__main__":
    spawning = multiprocessing.get_context("spawn")
    inbox, outbox = spawning.Queue(), spawning.Queue()
    spawning.Process(target=brighten, args=(inbox, outbox)).start()

    image = gpumem.Context().zeros((2, 3), numpy.uint8, own_pages=True)
    inbox.put(image)
    print(outbox.get(), image.to_numpy().tolist())
