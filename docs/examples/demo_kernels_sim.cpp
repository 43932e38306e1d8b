// The same kernels, compiled for the simulator.
#include "gpumem_sim_kernel.h"

#include "demo_kernels.cu"

GPUMEM_SIM_KERNEL(add)
GPUMEM_SIM_KERNEL(mark)
