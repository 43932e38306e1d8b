#include "sim/peers.h"

#include "sim/api.h"

#include <algorithm>
#include <vector>

namespace gpumem::sim {
namespace {

struct PeerAccess {
    Context user;
    Context owner;
};

std::vector<PeerAccess> &peer_accesses() {
    return immortal<std::vector<PeerAccess>>();
}

} // namespace

bool has_peer_path(const Device &one, const Device &other) {
    return &one != &other && !one.cut_paths[other.ordinal];
}

Accessors peers_of(const Context &owner) {
    Accessors peers;
    for (const PeerAccess &access : peer_accesses()) {
        if (access.owner.id == owner.id) {
            peers.set(access.user.device->ordinal);
        }
    }
    return peers;
}

void drop_peer_access(const Context &context) {
    std::erase_if(peer_accesses(), [&](const PeerAccess &access) {
        return access.user.id == context.id || access.owner.id == context.id;
    });
}

CUresult api::cuDeviceCanAccessPeer(int *can_access, CUdevice device, CUdevice peer) {
    output(can_access) = has_peer_path(device_at(device), device_at(peer)) ? 1 : 0;
    return CUDA_SUCCESS;
}

CUresult api::cuCtxEnablePeerAccess(CUcontext owner_handle, unsigned flags) {
    const Context user = current_context();
    const Context owner = context_for(owner_handle);
    require(flags == 0);
    require(has_peer_path(*user.device, *owner.device), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    const auto is_the_same = [&](const PeerAccess &access) {
        return access.user.id == user.id && access.owner.id == owner.id;
    };
    require(std::none_of(peer_accesses().begin(), peer_accesses().end(), is_the_same),
            CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    peer_accesses().push_back({user, owner});
    return CUDA_SUCCESS;
}

} // namespace gpumem::sim
