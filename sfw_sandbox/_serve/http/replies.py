"""Replies, and the ways to refuse a request."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

from starlette.responses import Response, StreamingResponse
from starlette.types import Message, Receive, Scope, Send

from .. import encoding

RETRY_SOON = {"Retry-After": "1"}
_JSON = "application/json"
_BEAT_SECONDS = 1.0
# The last header asks a proxy to pass each space on.
_EARLY_HEADERS = [(b"content-type", _JSON.encode()), (b"x-accel-buffering", b"no")]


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


class PatientReply(Response):
    """The JSON reply that `work` makes, led by a space for each second of waiting.

    The timeout of a client such as `requests` is on silence, and JSON may start with spaces. So
    the client waits for as long as `is_waiting`. The first space fixes the status at 200, and a
    refusal's body must therefore be an answer in its dialect too.
    """

    def __init__(self, work: Coroutine[Any, Any, Response], is_waiting: Callable[[], bool]) -> None:
        super().__init__()
        self._work = work
        self._is_waiting = is_waiting

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_begun, has_waited = False, True

        async def send_unless_begun(message: Message) -> None:
            nonlocal has_begun
            if not (has_begun and message["type"] == "http.response.start"):
                has_begun = True
                await send(message)

        working = asyncio.create_task(self._work)
        try:
            while not (await asyncio.wait([working], timeout=_BEAT_SECONDS))[0]:
                if has_waited:
                    start = {"status": 200, "headers": _EARLY_HEADERS}
                    await send_unless_begun({"type": "http.response.start", **start})
                    await send({"type": "http.response.body", "body": b" ", "more_body": True})
                has_waited = self._is_waiting()
        finally:
            working.cancel()
        await working.result()(scope, receive, send_unless_begun)


def field(body: dict[str, Any], name: str, kind: Any, default: Any) -> Any:
    """A field of a dialect's request. Null counts as absent."""
    value = default if body.get(name) is None else body[name]
    if not isinstance(value, kind) or isinstance(value, bool):
        raise Refusal(400, f"{name} is missing or has the wrong type; correct it")
    return value
