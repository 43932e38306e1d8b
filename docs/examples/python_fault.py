"""Rehearses a fault on the simulator, and rescues an array."""

import numpy as np

import gpumem

gpumem.sim.enable()  # or set GPUMEM_DRIVER=sim
context = gpumem.Context()
weights = context.from_host(np.ones(4))
gpumem.sim.inject_fault(context)
try:
    weights.to_numpy()
except gpumem.DeviceFault:
    print(weights.rescue())  # [1. 1. 1. 1.]
