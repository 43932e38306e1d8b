"""gpumem run --restarts 1 -- python python_keeping.py"""

import os
import signal

import gpumem

context = gpumem.Context()
state = context.recover_state("run")  # raises gpumem.Torn after a crash inside an update
if state is None:
    state = context.keep("run", {"values": context.zeros(3, "int32")})
values = state.buffers["values"]

while state.step < 5:
    with state.update():
        values.fill(state.step + 1)
        state.host_values = b"anything small"
    if state.step == 3 and state.is_kept:
        context.wait()
        os.kill(os.getpid(), signal.SIGKILL)
print(values.to_numpy())  # [5 5 5]
