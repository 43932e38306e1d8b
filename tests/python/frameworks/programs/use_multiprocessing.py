"""Gives a spawned process a model as an argument, and passes tensors both ways through queues."""

import faulthandler
import json

import torch
import torch.multiprocessing

import gpumem.torch

gpumem.torch.install()  # A spawned process runs this before it unpickles its arguments.
faulthandler.enable()
ROUNDS = 20


def work(model, inbox, outbox):
    with torch.no_grad():
        model.weight.fill_(2)
        for _ in range(ROUNDS):
            outbox.put(model(inbox.get(timeout=10)))
    inbox.get(timeout=10)  # A sender stays until its tensors have been received.
    # Each side lets go of all that was sent, or PyTorch reads freed memory of its own at exit.
    del model.weight
    torch.cuda.ipc_collect()


if __name__ == "__main__":
    spawning = torch.multiprocessing.get_context("spawn")
    model = torch.nn.Linear(4, 1, bias=False, device="cuda").share_memory()
    inbox, outbox = spawning.Queue(), spawning.Queue()
    worker = spawning.Process(target=work, args=(model, inbox, outbox), daemon=True)
    worker.start()
    results = []
    for number in range(ROUNDS):
        inbox.put(torch.full((4,), float(number), device="cuda"))
        results.append(outbox.get(timeout=30).item())
    inbox.put(None)
    worker.join(20)
    weights = model.weight.flatten().tolist()
    del model.weight
    torch.cuda.ipc_collect()
    print(json.dumps({"results": results, "weights": weights, "status": worker.exitcode}))
