"""Carrying a Dockerfile out: its images first, then all that can be checked, and then its steps."""

from __future__ import annotations

from .._config.types import Progress
import itertools
from collections.abc import Collection
from functools import partial
from typing import Any

from .._config.config import Config
from .._config.errors import first_few, SandboxError, printable, shortened
from .._config.types import Notifier
from .._image import names, pulling
from .._image.store import Transaction
from .._image.stored import Image, Layer
from .._net.netrules import parse_rule
from .actions import Action, Copy, MakeDirectory, Run
from .context import Context
from .copying import Selection
from .dockerfile import Instruction, located, quoted
from .evaluation import Evaluation
from .layering import NO_CHANGE, Announce, Layering
from .stack import Stack
from .stages import SCRATCH, Origin, Recipe, Stage

_MOST_NAMED = 5
_LONGEST_LINE, _LONGEST_RECORD = 200, 1024


class Builder:
    def __init__(self, recipe: Recipe, context: Context, work: Transaction) -> None:
        self._recipe, self._context, self._work = recipe, context, work
        # By an image's name or a stage's number. A configuration's settings are in its evaluation.
        self._stacks: dict[Origin, Stack] = {SCRATCH: Stack(work, None)}
        self._configs: dict[Origin, dict[str, Any]] = {SCRATCH: {}}
        self._evaluations: dict[Origin, Evaluation] = {}
        self._actions: dict[str, Action | None] = {}

    def get_images(self, config: Config, progress: Progress | None) -> None:
        rules = None if config.network == "host" else list(map(parse_rule, config.allow_net))
        wanted: dict[str, str] = {}
        for stage in self._recipe.stages.values():
            for place, origin in stage.needs().items():
                if isinstance(origin, str) and origin != SCRATCH:
                    wanted.setdefault(origin, place)
        for name, place in wanted.items():
            with located(place):
                if not names.is_only_id(name):
                    names.parse(name)
        for name, place in wanted.items():
            with located(place):
                self._work.use(image := pulling.ensure(name, config.pull, progress, rules))
            self._stacks[name], self._configs[name] = Stack(self._work, image), image.config

    def prepare(self, notify: Notifier) -> None:
        """Expand every instruction, and see that the context has what is to be copied."""
        for number, stage in self._recipe.stages.items():
            with located(stage.opening.place):
                self._evaluations[number] = evaluation = self._evaluation_on(stage.base)
            for instruction in stage.instructions:
                with located(instruction.place):
                    self._actions[instruction.place] = evaluation.apply(instruction)
        copies = {
            place: action
            for stage in self._recipe.stages.values()
            for place in (instruction.place for instruction in stage.instructions)
            if isinstance(action := self._actions[place], Copy) and action.sources
            if place not in stage.origins
        }
        if copies and (stopped_at := self._context.look_ahead()):
            notify(
                f"warning: there are too many files, so from {printable(stopped_at)} on, a secret "
                "that only a symlink names is not found; name it with --hide"
            )
        for place, action in copies.items():
            with located(place):
                Selection(action, self._context)
        if kept_out := self._context.kept_out:
            notify(
                f"copied empty or without credentials: {_some(kept_out)}; to put a project's "
                "secret in the image, add --show PATH"
            )
        for text in self._context.idle_patterns() if copies else ():
            notify(f"--hide {printable(text)} matches nothing in the context; check its spelling")
        if self._context.left_out:
            notify(f"sockets and devices are not copied: {_some(self._context.left_out)}")

    def _evaluation_on(self, base: Origin) -> Evaluation:
        if earlier := self._evaluations.get(base):
            return Evaluation(self._recipe.scope, earlier.settings, earlier.variables)
        settings = self._configs[base].get("config", {})
        if settings.get("OnBuild"):
            raise SandboxError(
                f"{quoted(str(base))} has ONBUILD instructions, which are not supported; use the "
                "image that it was made from"
            )
        return Evaluation(self._recipe.scope, settings)

    def build(self, layering: Layering, on_step: Notifier) -> Image:
        stages = self._recipe.stages
        total, numbers = sum(len(s.instructions) + 1 for s in stages.values()), itertools.count(1)

        def announce(instruction: Instruction, is_cached: bool) -> None:
            line = printable(shortened(str(instruction), _LONGEST_LINE))
            on_step(f"[{next(numbers)}/{total}] {line}" + " (cached)" * is_cached)

        copied_from = {origin for stage in stages.values() for origin in stage.origins.values()}
        for number, stage in stages.items():
            announce(stage.opening, False)
            self._stacks[number] = stack = self._stacks[stage.base].branch()
            self._configs[number] = config = _inherited(self._configs[stage.base], stack)
            for step in stage.instructions:
                with located(step.place):
                    layer = self._layer(layering, stage, step, stack, partial(announce, step))
                    # As written, so that it holds the value of no build argument.
                    record: dict[str, Any] = {"created_by": shortened(str(step), _LONGEST_RECORD)}
                    if layer and layer.diff_id != NO_CHANGE:
                        stack.add(layer)
                    else:
                        record["empty_layer"] = True
                config["history"].append(record)
                if step.keyword == "MAINTAINER":
                    config["author"] = step.rest
            if number != max(stages):
                stack.finish(is_read_later=number in copied_from)
        return stack.stored_as(config | {"config": self._evaluations[number].settings})

    def _layer(
        self, layering: Layering, stage: Stage, step: Instruction, stack: Stack, announce: Announce
    ) -> Layer | None:
        match action := self._actions[step.place]:
            case Run():
                return layering.run(stack, action, announce)
            case MakeDirectory():
                return layering.directory(stack, action, announce)
            case Copy() if step.place in stage.origins:
                origin = stage.origins[step.place]
                name = origin if isinstance(origin, str) else "that stage"
                return layering.copy_from(stack, action, self._stacks[origin], name, announce)
            case Copy():
                return layering.copy(stack, action, self._context, announce)
        announce(False)
        return None


def _inherited(base: dict[str, Any], stack: Stack) -> dict[str, Any]:
    """There is no time of creation, so that the same steps give the same id."""
    history = [record for record in base.get("history") or () if isinstance(record, dict)]
    # Other programs expect one record for each layer, which a base need not have.
    if sum(not record.get("empty_layer") for record in history) != len(stack.layers):
        history = [{} for _ in stack.layers]
    kept = {key: base[key] for key in ("author", "variant") if base.get(key)}
    return kept | {"history": history}


def _some(paths: Collection[str]) -> str:
    return first_few([quoted(path) for path in paths], _MOST_NAMED)
