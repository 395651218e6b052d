"""Replies, and the ways to refuse a request."""

import itertools
from collections.abc import AsyncIterator
from typing import Any

from starlette.responses import Response, StreamingResponse

from .. import encoding

RETRY_SOON = {"Retry-After": "1"}
_JSON = "application/json"


class Refusal(Exception):
    """The message is for the client."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def headers(self) -> dict[str, str]:
        # A challenge for Basic would have a browser ask for the token, and then keep sending it.
        return {401: {"WWW-Authenticate": "Bearer"}, 503: RETRY_SOON}.get(self.status, {})

    def reply(self, **more: object) -> Response:
        """In the shape of a batch's result."""
        fields = {"status": "error", "exit_code": 125, "message": str(self), **more}
        return json_reply(fields, self.status, self.headers)

    def schema_reply(self) -> Response:
        """As FastAPI words it, which the back ends that we replace are built on."""
        if self.status != 400:
            return self.reply()
        detail = {"loc": ["body"], "msg": str(self), "type": "value_error"}
        return json_reply({"detail": [detail]}, 422)


def json_reply(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """Large output is encoded as the client takes it."""
    pieces = encoding.json_pieces(value)
    first, second = next(pieces), next(pieces, None)
    if second is None:
        return Response(first, status, headers, _JSON)

    async def stream() -> AsyncIterator[str]:
        for piece in itertools.chain((first, second), pieces):
            yield piece

    return StreamingResponse(stream(), status, headers, _JSON)


def field(body: dict[str, Any], name: str, kind: Any, default: Any) -> Any:
    """A field of a dialect's request. Null counts as absent."""
    value = default if body.get(name) is None else body[name]
    if not isinstance(value, kind) or isinstance(value, bool):
        raise Refusal(400, f"{name} is missing or has the wrong type; correct it")
    return value
