// The same kernels, compiled for the simulator.
#include "gpumem_sim_kernel.h"

#include "frame_kernels.cu"

GPUMEM_SIM_KERNEL(dawdle)
GPUMEM_SIM_KERNEL(draw)
GPUMEM_SIM_KERNEL(inspect)
