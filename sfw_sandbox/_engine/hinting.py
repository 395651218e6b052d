"""The attachment that adds the notices to a result, and after a failure the flags that may help."""

from __future__ import annotations

import os

from .container import EXPLAIN, Attachment

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._model.result import Result
    from .container import Container, Ending


class Hints(Attachment):
    order = EXPLAIN

    def start(self, container: Container) -> None:
        self._container = container

    def asides(self) -> list[str]:
        if not (masks := self._container.masks()):
            return []
        from .._plan import keptout

        return keptout.summary(self._container.plan, masks)

    def finish(self, result: Result, ending: Ending) -> Result:
        plan, masks = self._container.plan.replace(job=ending.spec), self._container.masks()
        found = [*self._container.notices, *plan.advice.remarks, *result.hints]
        output = os.fsdecode(ending.output)
        program = plan.job.argv[0] if ending.could_not_start and plan.job.argv else None
        lacks_settings = any(plan.advice.left_out.values())
        if not result.ok and (output.strip() or program or result.signal or lacks_settings):
            from .._plan import hints

            found += hints.for_failure(plan, program, output, result.signal)
        if masks and not result.ok and result.status in ("exited", "signaled"):
            from .._plan import keptout

            found += keptout.ways_to_show(plan, masks, f"{program} {output}")
        kept_out = sorted(mask.hides for mask in masks) or None
        return result.replace(hints=list(dict.fromkeys(found)), kept_out=kept_out)
