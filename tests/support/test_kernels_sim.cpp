// The test kernels, compiled for the simulator.
#include "gpumem_sim_kernel.h"

#include "test_kernels.cu"

GPUMEM_SIM_GLOBAL(counter)
GPUMEM_SIM_GLOBAL(step)

GPUMEM_SIM_KERNEL(nothing)
GPUMEM_SIM_KERNEL(spin)
GPUMEM_SIM_KERNEL(wait_for_flag)
GPUMEM_SIM_KERNEL(add)
GPUMEM_SIM_KERNEL(scale)
GPUMEM_SIM_KERNEL(set_words)
GPUMEM_SIM_KERNEL(increment_words)
GPUMEM_SIM_KERNEL(copy_words)
GPUMEM_SIM_KERNEL(write_marks)
GPUMEM_SIM_KERNEL(check_marks)
GPUMEM_SIM_KERNEL(advance_counter)
GPUMEM_SIM_KERNEL(store_arguments)
GPUMEM_SIM_KERNEL(store_dimensions)
GPUMEM_SIM_KERNEL(write_to_address)
GPUMEM_SIM_KERNEL(assert_is_zero)
