"""`--help` in groups, with the common options first. The man pages have the same groups."""

import click

Rows = list[tuple[str, str]]

_COMMON = "Common options"
# By each option's first long name. What is not listed is one of the verb's own.
_GROUPS = {
    _COMMON: "cow rw ro allow-net env total-memory-mib timeout profile",
    "Files": "show hide tmpfs cwd repo workdir continue from cache cache-key no-toolchains "
    "ignore-locks",
    "Network": "publish forward network",
    "Limits": "cpu-time max-output on-max-output tmp-mib memory-mib stack-mib max-processes "
    "max-open-files stop-signal kill-after",
    "The process": "env-file user pass-fd clipboard",
    "Code": "python node mode preload compile-timeout max-artifacts max-artifact-size "
    "artifact-types",
    "Reporting": "json report stats trace dry-run quiet help",
}
_FEW = 8


def groups(command: click.Command, context: click.Context) -> dict[str, Rows]:
    rows = {}
    for option in command.get_params(context):
        if isinstance(option, click.Option) and (row := option.get_help_record(context)):
            rows[max(option.opts, key=len).removeprefix("--")] = row
    if len(rows) <= _FEW:
        return {"Options": list(rows.values())}
    found = {
        title: [rows.pop(name) for name in names.split() if name in rows]
        for title, names in _GROUPS.items()
    }
    found[_COMMON] += rows.values()
    return {title: listed for title, listed in found.items() if listed}


class Grouped(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, rows in groups(self, ctx).items():
            with formatter.section(title):
                formatter.write_dl(rows)
