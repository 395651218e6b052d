"""Running one step of a build in a sandbox of its own."""

import os
from collections.abc import Mapping, Sequence

from .._config.config import Config
from .._config.result import Result
from .._fs import environment
from .._image.stored import Image
from .._job import rootlayer
from .._job.execute import execute
from .._job.files import place_files
from .._job.io import Io
from .._job.outputs import to_descriptors
from .._job.sources import Cold, prepare

_FOR_STEPS = (
    *("limits", "stop_signal", "kill_after", "on_max_output", "env", "env_files", "toolchains"),
    *("network", "allow_net", "forward", "secrets", "index_credentials"),
)


def run_step(
    config: Config,
    root: str,
    argv: Sequence[str],
    *,
    env: Mapping[str, str],
    user: str,
    workdir: str,
    scripts: Mapping[str, bytes] = {},
    output: int,
    sink: rootlayer.Sink,
) -> Result:
    """Run it on the EROFS file `root`, with the limits and the network of `config`.

    It sees no file of the host's. If it succeeds, `sink` gets its changes as a layer. `scripts` are
    programs for it, by their paths under /dev/shm.
    """
    settings = {"Env": [f"{name}={value}" for name, value in env.items()], "User": user}
    image = Image("", root, {"config": settings | {"WorkingDir": workdir}}, [])
    allowed = {name: value for name, value in config._given().items() if name in _FOR_STEPS}
    plan = prepare(Config(cwd=False, **allowed), image=image)
    plan = plan.replace(advice=plan.advice.replace(may_trace=False))
    with Cold(plan).acquire() as lease:
        if scripts:
            place_files(lease, {path: (text, 0o755) for path, text in scripts.items()}, user)
        # What a step makes must not depend on the terminal from which it was started.
        incidental = {*environment.passed(os.environ, to_image=True), "TERMINFO"}
        incidental -= {*env, *plan.asked["variables"]}
        variables = {name: text for name, text in plan.job.env.items() if name not in incidental}
        spec = plan.job.replace(argv=plan.without_values(argv), env=variables, umask=0o022)
        streams = Io(None, to_descriptors(output, output))
        result = execute(lease, spec.with_defaults(timeout=None), streams)
        if result.ok:
            rootlayer.write_layer(lease, sink)
    return result
