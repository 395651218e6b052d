"""CPython's own modules, for code on the way to boot: `socket` and `threading` load slowly."""

import _socket as sockets
from _thread import RLock, start_new_thread
from _thread import _local as ThreadLocal
from _thread import allocate_lock as Lock

__all__ = ["Lock", "RLock", "ThreadLocal", "sockets", "start_new_thread"]
