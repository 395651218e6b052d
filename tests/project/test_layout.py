"""Rules of the layout that import-linter cannot state."""

import ast

import click
from harness import ROOT

from sfw_sandbox._cli.group import VERBS, group
from sfw_sandbox._config.options import TABLE

PACKAGE = ROOT / "sfw_sandbox"


def modules_with(is_wanted):
    return {
        str(path.relative_to(PACKAGE))
        for path in PACKAGE.rglob("*.py")
        if any(map(is_wanted, ast.walk(ast.parse(path.read_text()))))
    }


def test_only_execute_starts_a_job():
    def starts_one(node):
        return isinstance(node, ast.Call) and ast.unparse(node.func) == "RunningJob"

    assert modules_with(starts_one) == {"_job/execute.py"}


def test_on_the_host_only_sys_imports_cpythons_private_modules():
    def imports_one(node):
        if isinstance(node, ast.Import):
            return any(alias.name.startswith("_") for alias in node.names)
        is_absolute = isinstance(node, ast.ImportFrom) and not node.level
        return is_absolute and node.module.startswith("_") and node.module != "__future__"

    assert {name.partition("/")[0] for name in modules_with(imports_one)} == {
        "_sys",
        "_wire",
        "_worker",
    }


def test_every_typed_option_is_one_that_click_parses():
    commands = [group.get_command(click.Context(group), verb) for verb in VERBS]
    assert set(TABLE) <= {option.name for c in commands for option in c.params}
