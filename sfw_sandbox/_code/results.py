"""How a piece of code ended."""

from collections.abc import Sequence
from typing import Any

from .._config.result import Result
from .artifacts import Artifact


class CodeResult(Result):
    """A `Result` with what `main` returned, and the files from `artifacts/`.

    has_value: tells a `main` that returned None or null from there being no value.
    refused_artifacts: the `name` and `reason` of each. Any makes a snippet's status "error".
    compile: the compiler's own result. If that is not `ok`, nothing ran, and its verdict is ours.
    display: in a session, the text of the last expression.
    restarted: whether a session's interpreter was replaced, and its variables lost.
    called_main: whether the value is from a call of ours, and not from the script's own.
    """

    value: Any = None
    has_value: bool = False
    artifacts: Sequence[Artifact] = ()
    refused_artifacts: Sequence[dict[str, str]] = ()
    compile: Result | None = None
    display: str | None = None
    restarted: bool = False
    called_main: bool = False

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {
            "value": self.value,
            "has_value": self.has_value,
            "artifacts": [artifact.to_dict() for artifact in self.artifacts],
            "refused_artifacts": list(self.refused_artifacts),
            "compile": self.compile and self.compile.to_dict(),
            "display": self.display,
            "restarted": self.restarted,
        }

    def _is_launchers_failure(self) -> bool:
        return self.status == "error" and not self.refused_artifacts

    def _decoded(self) -> "CodeResult":
        return super()._decoded().replace(compile=self.compile and self.compile._decoded())
