"""Where a job's streams lead: into memory, to files, or to the caller's own."""

from __future__ import annotations

from .._config.checks import input_bytes
from .._config.limits import parse_limit
from . import inputs
from .outputs import Capture

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from .._config.types import Observer
    from .outputs import Output
    from .running import RunningJob


class Io:
    # Output that is kept, in memory or on disk, has a cap unless the user lifted it.
    keeps_output = False
    # Whether a person types into it.
    has_terminal = False
    # Streams that a kind of job has besides the standard ones.
    more_inputs: Mapping[int, inputs.Input] = {}
    more_outputs: Sequence[Output] = ()

    def __init__(self, stdin: inputs.Input | None = None, outputs: Sequence[Output] = ()) -> None:
        self._stdin = stdin or inputs.Input()
        self._outputs = outputs

    def streams(self) -> tuple[inputs.Input, Sequence[Output]]:
        return self._stdin, self._outputs

    def follow(self, job: RunningJob | None) -> None:
        """Called with the job as soon as it runs, and with None when it is over."""


class Captured(Io):
    keeps_output = True

    def __init__(
        self,
        input: str | bytes | None = None,
        on_stdout: Observer | None = None,
        on_stderr: Observer | None = None,
        keep_last: int | str | None = None,
    ) -> None:
        most = parse_limit("bytes", keep_last, "keep_last")
        # What is kept has a bound already, so the job needs none by default.
        self.keeps_output = most is None
        content = input_bytes(input)
        stdin = inputs.Chunks([content]) if content else None
        super().__init__(stdin, [Capture(1, on_stdout, most), Capture(2, on_stderr, most)])
