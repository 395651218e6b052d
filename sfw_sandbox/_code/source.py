"""Source code as people save it."""

import re
from importlib.util import decode_source

from .._config.errors import SandboxError
from .._config.text import decode
from .._config.units import MIB

LARGEST_CODE = 16 * MIB
# Python's coding line (PEP 263). The groups are what leads up to the name, and the name.
_CODING_LINE = re.compile(
    rb"\A((?:[ \t\f]*(?:#[^\r\n]*)?(?:\r\n?|\n))??[ \t\f]*#[^\r\n]*?coding[:=][ \t]*)([-\w.]+)"
)


def source_bytes(code: str | bytes, lang: str) -> bytes:
    """The source as its interpreter will read it rightly. Raises ValueError if it is not text."""
    if len(code) > LARGEST_CODE:  # Before decoding, since a reader stops just past the limit.
        raise ValueError("it is over 16 MiB; pass the data as a file")
    if isinstance(code, bytes):
        declared = _CODING_LINE.match(code) if lang == "python" else None
        if declared and not re.fullmatch(rb"(?i)utf[-_]?8.*", declared[2]):
            return code  # Python decodes it, strictly.
        code = decode(code)
    if "\0" in code[:2]:
        raise ValueError("it looks like UTF-16 without a BOM; save it as UTF-8")
    try:
        data = code.removeprefix("\ufeff").encode()
    except UnicodeEncodeError as error:
        line = code.count("\n", 0, error.start) + 1
        raise ValueError(
            f"line {line} has a lone surrogate, not valid in UTF-8; remove it"
        ) from None
    # It is UTF-8 now, whatever a coding line says that it once was.
    return _CODING_LINE.sub(rb"\1utf-8", data) if lang == "python" else data


def source_text(code: str | bytes, lang: str) -> str:
    if not isinstance(code, str | bytes):
        raise SandboxError("the code must be text; read the file first")
    try:
        data = source_bytes(code, lang)
        return decode_source(data) if lang == "python" else data.decode()
    except (ValueError, SyntaxError) as error:
        raise SandboxError(f"cannot run the code: {error}") from None
