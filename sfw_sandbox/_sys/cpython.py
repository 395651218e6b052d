"""CPython's own modules, for code on the way to boot: `socket` and `threading` load slowly."""

import _socket as sockets
from _thread import RLock, _local as ThreadLocal, allocate_lock as Lock, start_new_thread

__all__ = ["Lock", "RLock", "ThreadLocal", "sockets", "start_new_thread"]
