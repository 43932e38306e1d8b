"""Runs the Python that comes over a socket, on the allocator that is named: obey.py NAME SOCKET."""

import faulthandler
import gc
import pickle
import sys
import time
import traceback
from multiprocessing.connection import Connection

import torch
from torch.multiprocessing.reductions import reduce_tensor

MEBIBYTE = 1 << 20
SLOW = 200_000_000  # clock cycles


def filled(size, value):
    return torch.full((size,), value, dtype=torch.uint8, device="cuda")


def values(tensors):
    return [sorted(set(tensor.flatten().tolist())) for tensor in tensors]


def pack(tensors):
    return pickle.dumps([reduce_tensor(tensor) for tensor in tensors])


def unpack(packed):
    return [rebuild(*arguments) for rebuild, arguments in pickle.loads(packed)]


def live_bytes():
    pool.wait()
    return pool.stats().live_bytes


def falls_to(expected):
    deadline = time.monotonic() + 12
    while live_bytes() != expected and time.monotonic() < deadline:
        time.sleep(0.01)
    return live_bytes() == expected


def tidy():
    gc.collect()
    torch.cuda.synchronize()
    torch.cuda.ipc_collect()


def serve(connection):
    scope = dict(globals())
    connection.send((None, torch.cuda.get_allocator_backend()))
    while True:
        mode, code, names = connection.recv()
        scope.update(names)
        faulthandler.dump_traceback_later(15, exit=True)
        try:
            answer = None, eval(compile(code, code, mode), scope)
        except Exception:
            answer = traceback.format_exc(), None
        faulthandler.cancel_dump_traceback_later()
        connection.send(answer)


faulthandler.enable()
if sys.argv[1] == "gpumem":
    import gpumem.torch

    gpumem.torch.install()
    pool = gpumem.Context(shared=True)
filled(1, 0).add_(1)
serve(Connection(int(sys.argv[2])))
