// Kernels that give the right result only in a cooperative launch, and only in clusters.
#include <cooperative_groups.h>

namespace groups = cooperative_groups;

// Each block reads what the next one wrote. In any other launch it writes nothing.
extern "C" __global__ void pass_round_grid(unsigned *written, unsigned *seen) {
    const groups::grid_group grid = groups::this_grid();
    if (grid.is_valid()) {
        written[blockIdx.x] = blockIdx.x + 1;
        grid.sync();
        seen[blockIdx.x] = written[(blockIdx.x + 1) % gridDim.x];
    }
}

// Each block reads the shared memory of the next one in its cluster.
extern "C" __global__ void pass_round_cluster(unsigned *seen) {
    __shared__ unsigned written;
    const groups::cluster_group cluster = groups::this_cluster();
    written = blockIdx.x + 1;
    cluster.sync();
    seen[blockIdx.x] =
        *cluster.map_shared_rank(&written, (cluster.block_rank() + 1) % cluster.num_blocks());
    cluster.sync();
}
