"""Under `gpumem run --restarts 2`: a model that fills 70% of the device, changed on a side stream.

The first try dies after an update, and the second inside one. Each prints what it found.
"""

import json
import os
import signal

import torch

import gpumem
import gpumem.torch

PARTS, SLOW = 14, 1_000_000_000
total = gpumem.device_info(0).total_bytes
main, side = torch.cuda.current_stream(), torch.cuda.Stream()


def build(device):
    return torch.nn.ParameterList(torch.zeros(total // 80, device=device) for _ in range(PARTS))


def count(model):
    with torch.no_grad(), torch.cuda.stream(side):
        for parameter in model:
            parameter.add_(1)


def say(**findings):
    print(json.dumps(findings), flush=True)


try:
    saved = gpumem.torch.recover("large")
except gpumem.Torn:
    say(torn=True, room_for_a_checkpoint=sum(each.nbytes for each in build("cuda")) / total > 0.69)
    raise SystemExit from None

model = build("meta" if saved else "cuda")
if saved:
    model.load_state_dict(saved["model"], assign=True)
    values = {bound.item() for each in model for bound in each.detach().aminmax()}
    say(step=saved.step, values=sorted(values), in_pool=torch.cuda.memory_allocated() / total > 0.1)
torch.zeros(2, device="cuda").add_(1)  # The first launch of a kernel may wait for the device.
torch.cuda._sleep(1)
kept = gpumem.torch.keep("large", {"model": model}, step=saved.step if saved else 0)

if not saved:  # The second mark must wait for the side stream.
    with kept.update():
        with torch.cuda.stream(side):
            torch.cuda._sleep(SLOW)
        count(model)
    main.synchronize()
else:  # The side stream must wait for the first mark.
    torch.cuda._sleep(SLOW)
    with kept.update():
        count(model)
        side.synchronize()
        os.kill(os.getpid(), signal.SIGKILL)
os.kill(os.getpid(), signal.SIGKILL)
