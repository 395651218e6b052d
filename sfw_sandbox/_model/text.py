"""Decoding users' files. They are UTF-8 unless a BOM says otherwise; nothing is guessed."""

from __future__ import annotations

import codecs

# UTF-32 comes first, because its little-endian BOM starts with that of UTF-16.
_BOMS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


def encoding_of(start: bytes) -> str:
    return next((name for name, boms in _BOMS.items() if start.startswith(boms)), "utf-8")


def decode(data: bytes, *, keep_bytes: bool = False) -> str:
    """Raises ValueError with the cause and the fix.

    With `keep_bytes`, bytes that are not UTF-8 become surrogates, as in `os.fsdecode`.
    """
    encoding = encoding_of(data)
    errors = "surrogateescape" if keep_bytes and encoding == "utf-8" else "strict"
    try:
        return data.decode(encoding, errors).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise ValueError(
            f"it is not valid {encoding.upper()} at byte {error.start + 1}; save it as UTF-8"
        ) from None
