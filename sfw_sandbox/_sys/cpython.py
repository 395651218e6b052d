"""CPython's own modules, for code on the way to boot: `socket` and `threading` load slowly."""

import _socket as sockets
import sys
from _thread import RLock, _local as ThreadLocal, allocate_lock as Lock, get_ident, start_new_thread

__all__ = ["Lock", "RLock", "ThreadLocal", "abandon_imports", "sockets", "start_new_thread"]


def abandon_imports() -> None:
    """In a forked child, which would wait for ever for the imports that other threads had begun.

    Our threads import as they go, and the caller cannot know when it is safe to fork.
    """
    locks = sys.modules["_frozen_importlib"]._module_locks
    for name, reference in list(locks.items()):
        if (lock := reference()) and lock.owner != get_ident():
            del locks[name]
            spec = getattr(sys.modules.get(name), "__spec__", None)
            if getattr(spec, "_initializing", False):
                # A package gets its parts as attributes only when they are loaded.
                for part in [each for each in sys.modules if f"{each}.".startswith(f"{name}.")]:
                    del sys.modules[part]
