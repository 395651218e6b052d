"""Bytes in JSON, without damage."""

import base64
import codecs
import json
import os
from collections.abc import Iterator
from typing import Any

from .._config import text as user_text
from .._config.result import Result

# A multiple of 3, so that the base64 of the chunks can be joined.
_CHUNK = 3 << 16


class Text:
    """Bytes that `json_pieces` writes as a string. Escaped whole, they could grow sixfold."""

    def __init__(self, data: bytes | bytearray) -> None:
        self.data = data

    def chunks(self) -> Iterator[bytes]:
        for start in range(0, len(self.data), _CHUNK):
            yield bytes(self.data[start : start + _CHUNK])

    def pieces(self) -> Iterator[str]:
        return codecs.iterdecode(self.chunks(), "utf-8", "replace")


class Base64(Text):
    def pieces(self) -> Iterator[str]:
        return (base64.b64encode(chunk).decode() for chunk in self.chunks())


def as_fields(name: str, data: bytes | bytearray) -> dict[str, Text]:
    """`name` holds the text. Where that is not exact, `name_b64` holds the bytes too."""
    text = Text(data)
    try:
        for _ in codecs.iterdecode(text.chunks(), "utf-8"):
            pass
    except UnicodeDecodeError:
        return {name: text, f"{name}_b64": Base64(data)}
    return {name: text}


def text_of_file(data: bytes) -> str | None:
    """None for a binary file."""
    try:
        text = user_text.decode(data)
    except ValueError:
        return None
    return None if "\0" in text else text


def with_output(result: Result) -> dict[str, Any]:
    """For `json_pieces`, not for `json.dumps`."""
    fields = result.to_dict()
    for index, artifact in enumerate(getattr(result, "artifacts", ())):
        fields["artifacts"][index]["content_b64"] = Base64(artifact.content)
    if compiled := getattr(result, "compile", None):
        fields["compile"] = with_output(compiled)
    return fields | as_fields("stdout", result.stdout) | as_fields("stderr", result.stderr)


def json_pieces(value: object, indent: int | None = None) -> Iterator[str]:
    """What `json.dumps` gives, and a newline. It comes in one piece unless a `Text` is large."""
    large: list[Text] = []
    placeholder = os.urandom(16).hex()

    def string_for(text: Text) -> str:
        if len(text.data) <= _CHUNK:
            return "".join(text.pieces())
        large.append(text)
        return placeholder

    parts = (json.dumps(value, indent=indent, default=string_for) + "\n").split(placeholder)
    yield parts[0]
    for text, part in zip(large, parts[1:], strict=True):
        yield from (json.dumps(piece)[1:-1] for piece in text.pieces())
        yield part
