"""What CuPy has of each device."""

import contextlib
import threading

from .._context import Context
from .._errors import DriverError, FatalError, OutOfMemory, Unsupported
from .._pointers import PrivatePool, allocate_pointer
from .._regions import Region, region_handle
from . import _bridge, _scopes
from ._bridge import native

_DEAD_GRAPHS_ALLOWANCE = 256 << 20


class Device:
    def __init__(self, ordinal: int) -> None:
        account = native.gpumem_python_cupy_account(ordinal)
        if not account:
            raise Unsupported(f"gpumem's allocator for CuPy cannot serve device {ordinal}")
        self.context = Context(ordinal, shared=True)
        self.account: _bridge.Account = account.contents
        self.account.stream_is_capturing = _bridge.stream_is_capturing_address()
        self.dead_graphs_bytes = 0
        """At most what deleted graphs have left, and no capture can use yet."""
        self.unasked_peers: set[int] = set()
        """The devices that it can reach, though the program has not asked for that."""
        self._unowned_graphs: dict[Region | None, PrivatePool] = {}

    def open_usual_path(self, limit: int) -> None:
        """Lets cupy.c allocate, under CuPy's own limit."""
        self.account.limit_bytes = limit
        self.account.context = self.context.handle

    def allocate(self, size: int, stream: int, pool: PrivatePool | None = None) -> int:
        region = None if pool else region_handle(self.current_region())
        if not native.gpumem_python_cupy_charge(self.account, size):
            raise OutOfMemory(f"{size} more bytes would exceed the limit of CuPy's default pool")
        try:
            return allocate_pointer(
                pool or self.context, size, stream, device_ordered=True, label="", region=region
            )
        except BaseException:
            native.gpumem_python_cupy_refund(self.account, size)
            raise

    def current_region(self) -> Region | None:
        return _scopes.current(self.context)

    def new_private_pool(self) -> PrivatePool:
        """In the current scope's region, if there is one."""
        return (self.current_region() or self.context).private_pool()

    def pool_of_unowned_graphs(self) -> PrivatePool:
        """For captures that end in no cupy.cuda.Graph, so that their end cannot be seen.

        It follows the rule of CuPy's own pool: their temporaries last until free_all_blocks or a
        shortage, and are shared by the graphs that are captured on one stream.
        """
        pools, region = self._unowned_graphs, self.current_region()
        with _changing:
            if region not in pools:
                pools[region] = self.new_private_pool()
        return pools[region]

    def drop_unowned_graphs(self) -> None:
        self._unowned_graphs = {}

    def make_room_for_capture(self) -> None:
        """Inside a capture nothing can wait for the device, so freed memory is out of its reach.

        This waits for the device only if much is at stake.
        """
        stats, (room, _) = self.context.stats(), self.context.device_memory()
        if stats.limit_bytes is not None:
            room = min(room, stats.limit_bytes - stats.reserved_bytes)
        if stats.reserved_bytes - stats.live_bytes > room // 4:
            self.dead_graphs_bytes = 0
            self.trim()
        elif self.dead_graphs_bytes > _DEAD_GRAPHS_ALLOWANCE:
            self.dead_graphs_bytes = 0
            self.context.private_pool().close()  # That takes back what any closed pool has left.

    def trim(self) -> None:
        with contextlib.suppress(FatalError):  # The pages have still gone back.
            self.context.trim()


started: dict[int, Device] = {}
"""By ordinal. They are never closed, as arrays live until the exit."""

_changing = threading.RLock()


def start(ordinal: int) -> Device:
    """The device, which from now on can reach the arrays of the other started ones."""
    if ordinal not in started:
        with _changing:
            if ordinal not in started:
                device = Device(ordinal)
                for other in started.values():
                    _let_reach(device, other)
                    _let_reach(other, device)
                started[ordinal] = device
    return started[ordinal]


def _let_reach(user: Device, owner: Device) -> None:
    # With no path or too many peers, CuPy's own attempt fails too, if the program needs the access.
    with contextlib.suppress(Unsupported, DriverError):
        owner.context.enable_peer(user.context.device)
        user.unasked_peers.add(owner.context.device)
