"""Putting a profile's options under those of the command line."""

import os

from .._config.config import Config, check_options, parse_mount, secrets_of
from .._config.errors import SandboxError
from .._config.limits import Limits
from .._config.options import EXCLUSIVE, Options, in_scope
from .._sys import paths, system
from . import printing


def with_profile(flags: Options) -> Options:
    """An image that is wanted is also pulled here, where a person can be shown the progress."""
    try:
        if flags.profile_name():
            from .._config import profiles

            flags = _merged(profiles.load(flags.profile_name(), check_profile), flags)
        return _with_image(flags) if flags.image and not flags.dry_run and os.isatty(2) else flags
    except SandboxError as error:
        from .jobs import report_failure

        report_failure(flags.report, error)
        raise


def _with_image(options: Options) -> Options:
    from .._image import stored

    if options.pull == "never" or (options.pull != "always" and stored.find(options.image)):
        return options
    from .. import pull_image
    from . import tables

    system.accept_signals()
    with tables.progress(in_bytes=True, enabled=not options.quiet) as show:
        pull_image(options.image, progress=show)
    return options.replace(pull=None)


def check_profile(options: Options) -> None:
    from .._net import netrules, ports, secrets

    check_options(options)
    ports.parse_all(options.forward, options.publish)
    for rule in options.allow_net:
        netrules.parse_rule(rule)
    for secret in secrets_of(Config(secrets=options.secrets)):
        secrets.swap_for(secret)


def _place(mount: str) -> str:
    parsed = parse_mount(mount, writable=False)
    return os.path.realpath(os.path.expanduser(parsed.destination or parsed.source))


def _merged(profile: Options, flags: Options) -> Options:
    """A flag beats a variable, which beats the profile. Lists add up."""
    from .._net.ports import parse_publish

    overruled = [
        name
        for name in (*Limits._fields, "warm")
        if os.environ.get(f"SFW_SANDBOX_{name.upper()}", "").strip()
    ]
    writes_project = paths.within_any(os.getcwd(), map(_place, flags.rw))
    for is_given, opposed in (
        (flags.detach, ("warm", "stats")),
        (flags.cow is False or flags.continue_ is False, ("continue_", "from_id")),
        (flags.cwd is False or writes_project, ("cow", "continue_", "from_id")),
        (flags.continue_ or flags.from_id, ("cow", "from_id")),
        (flags.cache is False, ("cache_key",)),
        (flags.cache_key, ("cache",)),
        (flags.network, ("allow_net", "secrets", "index_credentials")),
        (flags.network == "host", ("forward", "publish")),
        (flags.allow_net or flags.secrets or flags.forward or flags.publish, ("network",)),
    ):
        if is_given:
            overruled += opposed
    mounted = set(map(_place, flags.ro + flags.rw))
    published = {parse_publish(text)[1:] for text in flags.publish}
    profile = profile.replace(
        ro=tuple(text for text in profile.ro if _place(text) not in mounted),
        rw=tuple(text for text in profile.rw if _place(text) not in mounted),
        publish=tuple(text for text in profile.publish if parse_publish(text)[1:] not in published),
    )
    kept = {name: value for name, value in vars(profile).items() if name not in overruled}
    lists = {k: value + getattr(flags, k) for k, value in kept.items() if isinstance(value, tuple)}
    return Options(**kept | vars(flags) | lists)


def for_pool(options: Options) -> Options:
    """Without what serves one sandbox alone, which only a profile can have brought in."""
    refused = in_scope(EXCLUSIVE)
    if keys := [option.key for option in refused if getattr(options, option.name)]:
        notice = f"a pool takes no {' or '.join(keys)}, so that part of the profile is left out"
        printing.notify(notice, quiet=options.quiet)
    return options.replace(**{option.name: option.unset for option in refused})
