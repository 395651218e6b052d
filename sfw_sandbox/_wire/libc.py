"""Calls to the C library that `posix` does not offer.

This is built on `_ctypes` alone: the `ctypes` package would import a dozen modules more.
"""

import _ctypes
import posix

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_raw: "Any" = _ctypes
_Int: "Any" = type("_Int", (_raw._SimpleCData,), {"_type_": "i"})
_Long: "Any" = type("_Long", (_raw._SimpleCData,), {"_type_": "l"})
_Char: "Any" = type("_Char", (_raw._SimpleCData,), {"_type_": "c"})
_Function: "Any" = type(
    "_Function",
    (_raw.CFuncPtr,),
    {"_flags_": _raw.FUNCFLAG_CDECL | _raw.FUNCFLAG_USE_ERRNO, "_restype_": _Int},
)
_Process = type("_Process", (), {"_handle": _raw.dlopen(None)})
_functions: "dict[str, Any]" = {}


def address(buffer: bytearray) -> int:
    return int(_raw.addressof(_Char.from_buffer(buffer)))


def call(name: str, *arguments: int | bytes | bytearray | None) -> int:
    """Call a function that returns -1 on failure. A bytearray is passed as a writable pointer."""
    if name not in _functions:
        _functions[name] = _Function((name, _Process))
    numbers = [address(value) if isinstance(value, bytearray) else value for value in arguments]
    result: int = _functions[name](*[_Long(n) if isinstance(n, int) else n for n in numbers])
    if result == -1:
        code = _raw.get_errno()
        raise OSError(code, f"{name}: {posix.strerror(code)}")
    return result
