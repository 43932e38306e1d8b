"""What PyTorch does around the adapter as it opens a handle, changed to survive a dead process."""

import functools
from typing import Any

# The adapter's handles: see sharing.hpp.
_TICKET, _WHOLE_TENSOR = b"gpumem\0T", b"t"
# PyTorch passes over a count that it cannot open, as it must for a sender that has ended.
_NO_COUNT = b"/gpumem-no-count"


def wrap_opening() -> None:
    import torch

    torch.UntypedStorage._new_shared_cuda = staticmethod(
        functools.partial(_open_storage, torch._C.StorageBase)
    )


def _open_storage(native: Any, device: int, handle: Any, *rest: Any) -> Any:
    if not isinstance(handle, bytes) or not handle.startswith(_TICKET):
        return native._new_shared_cuda(device, handle, *rest)
    size, offset, count_file, count_index, event, _ = rest

    # The sender has waited for its work. Its event would never come if it died at the wrong moment.
    def open_with(counted_in: bytes) -> Any:
        return native._new_shared_cuda(
            device, handle, size, offset, counted_in, count_index, event, False
        )

    # gpumem holds only the segment of a private pool's tensor, so that one needs PyTorch's count.
    if not handle.endswith(_WHOLE_TENSOR):
        return open_with(count_file)
    # gpumem's hold ends if this process dies, and PyTorch's count would stay for ever.
    storage = open_with(_NO_COUNT)
    native._release_ipc_counter_cuda(count_file, count_index)
    return storage
