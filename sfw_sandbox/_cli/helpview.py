"""`--help` in groups, with the common options first. The man pages have the same groups."""

import click

from .._model.options import CODE, COMMON, FILES, LIMITS, NETWORK, PROCESS, REPORTING, TABLE

Rows = list[tuple[str, str]]

_FIRST = ("cow", "rw", "ro", "allow_net", "env", "total_memory_mib", "timeout", "profile")
# Of the options that are not in the table. The others are common ones.
_GROUPS = {"python": CODE, "node": CODE, "mode": CODE, "help": REPORTING}
_FEW = 8


def groups(command: click.Command, context: click.Context) -> dict[str, Rows]:
    rows = {}
    for option in command.get_params(context):
        if isinstance(option, click.Option) and (row := option.get_help_record(context)):
            rows[str(option.name)] = row
    if len(rows) <= _FEW:
        return {"Options": list(rows.values())}
    found: dict[str, Rows] = {COMMON: [rows.pop(name) for name in _FIRST if name in rows]}
    found |= {title: [] for title in (FILES, NETWORK, LIMITS, PROCESS, CODE, REPORTING)}
    for name, row in rows.items():
        found[TABLE[name].group if name in TABLE else _GROUPS.get(name, COMMON)].append(row)
    return {title: listed for title, listed in found.items() if listed}


class Grouped(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, rows in groups(self, ctx).items():
            with formatter.section(title):
                formatter.write_dl(rows)
