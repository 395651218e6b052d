"""Building an image from a Dockerfile."""

from __future__ import annotations

from collections.abc import Mapping
from typing import IO, Any

from .._build import inputs
from .._build.builder import Builder
from .._build.dockerfile import quoted
from .._build.layering import Layering
from .._build.stages import Recipe
from .._config import checks
from .._config.config import Config, checked_config
from .._config.errors import SandboxError
from .._config.types import Notifier, Progress, StrPath
from .._image import documents, names, store
from .._sys import system
from .images import entry_for

_USED_FIELDS = (
    *("limits", "stop_signal", "kill_after", "on_max_output", "show", "hide", "pull"),
    *("network", "allow_net", "forward", "secrets", "index_credentials", "toolchains"),
)


def build_image(
    name: str,
    context: StrPath,
    *,
    dockerfile: StrPath | None = None,
    build_args: Mapping[str, str] | None = None,
    target: str | None = None,
    no_cache: bool = False,
    config: Config | None = None,
    output: int | IO[Any] | None = None,
    on_step: Notifier = lambda line: None,
    on_notice: Notifier = lambda notice: None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Build the directory `context`, store it as `name`, and return its entry in `list_images`.

    dockerfile: by default the context's own. "-" is stdin.
    config: the steps' limits and network, what `show` and `hide` change in the context, and `pull`.
    output: a file or descriptor for the steps' output, which is otherwise dropped.
    on_step: gets a line as each instruction starts. `progress` is for pulls.

    A RUN that fails raises `CommandError`. Without `output`, the end of what it printed is in the
    result's `stdout`. The steps before it stay cached.
    """
    system.occupy_closed_descriptors()
    config, given = _checked(checked_config(config)), _checked_arguments(build_args)
    names.parse_tag(name := checks.path_text(name, "image name"))
    uses_cache, fd = not checks.boolean(no_cache, "no_cache"), _descriptor(output)
    directory = checks.path_text(context, "context")
    file = None if dockerfile is None else checks.path_text(dockerfile, "dockerfile")
    stage = None if target is None else checks.path_text(target, "--target")
    with inputs.opened(directory, file, config) as (files, parsed):
        recipe = Recipe(parsed, given, stage, documents.architecture())
        if recipe.unused:
            on_notice(f"no ARG uses --build-arg {quoted(', '.join(recipe.unused))}; check the name")
        with store.transaction() as work:
            builder = Builder(recipe, files, work)
            builder.get_images(config, progress)
            builder.prepare(on_notice)
            image = builder.build(Layering(work, config, given, fd, uses_cache=uses_cache), on_step)
            work.tag(name, image)
    return entry_for(name, image)


def _checked(config: Config) -> Config:
    for field, value in config._given().items():
        if field not in _USED_FIELDS and value and value != getattr(Config, field):
            raise SandboxError(f"a build has no use for the config's {field}; leave it out")
    return config


def _checked_arguments(given: object) -> dict[str, str]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise SandboxError("build_args must be a mapping, such as {'VERSION': '1.0'}")
    for name, value in given.items():
        is_text = isinstance(name, str) and isinstance(value, str) and "\0" not in name + value
        if not (is_text and name and "=" not in name):
            raise SandboxError(
                f"invalid --build-arg {quoted(repr(name))}: give a name and a value, both as text"
            )
    return dict(given)


def _descriptor(output: int | IO[Any] | None) -> int | None:
    if output is None or type(output) is int:
        return output
    try:
        output.flush()  # type: ignore[union-attr]
        return output.fileno()  # type: ignore[union-attr]
    except (AttributeError, OSError, ValueError):
        raise SandboxError(
            "output has no descriptor; give an open file, such as sys.stderr"
        ) from None
