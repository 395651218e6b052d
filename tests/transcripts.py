"""Typing a page's `console` blocks into a real terminal, and comparing what that shows."""

import re
from typing import NamedTuple

# A command goes on after a backslash, or to the end of its here-document.
STEP = re.compile(
    r"(?m)^(?P<prompt>(?:\(sandbox\) \S+)?\$ )"
    r"(?P<command>.*<<'EOF'\n(?:.*\n)*?EOF|(?:.*\\\n)*.*)\n"
    r"(?P<output>(?:(?!(?:\(sandbox\) \S+)?\$ ).*\n)*)"
)
PROMPT = r"host (\d+)> |\(sandbox\) \S+[$#] "
ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x1b\][^\x07]*\x07|\x1b[=>]")
# What differs from run to run: ids and hashes, and measured times and sizes.
VARYING = re.compile(r"\b[0-9a-f]{6,}\b|\b\d+(\.\d+)? ?(m?s|[KMG]i?B)\b|\b\d+\.\d+\b(?!\.\d)")


class Step(NamedTuple):
    prompt: str
    command: str
    output: str


def steps(block):
    return [Step(**found.groupdict()) for found in STEP.finditer(block)]


def masked(text):
    """Without what varies, and without blank lines, padding and progress bars."""
    lines = (" ".join(VARYING.sub("#", line).split()) for line in text.splitlines())
    return "".join(f"{line}\n" for line in lines if line and "━" not in line)


def matches(shown, printed):
    """A line of `...` stands for any lines, and `...` within a line for any text."""
    pattern = "".join(
        r"(?:.*\n)*" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + "\n"
        for line in masked(shown).splitlines()
    )
    return bool(re.fullmatch(pattern, masked(printed)))


class Terminal:
    """The docs' reader, whose home is /home/you."""

    def __init__(self, sfw):
        self._home = str(sfw.home)
        self._shell = sfw.terminal()
        self._shell.timeout = 120
        self._shell.delaybeforesend = None
        self._shell.setwinsize(200, 200)
        self.type(f"PS1='host $''?> ' PS2= PAGER=cat PATH={sfw.env['PATH']}; export PAGER")

    def type(self, command):
        """What it printed, and its exit code, which is 0 at a sandbox's own prompt."""
        self._shell.sendline(command)
        self._shell.expect(PROMPT)
        # A carriage return, or a move to the first column, starts the line again.
        text = ESCAPE.sub("", self._shell.before.replace("\x1b[1G", "\r"))
        lines = [line.rstrip("\r").rpartition("\r")[2].rstrip() for line in text.split("\n")]
        printed = "\n".join(lines[command.count("\n") + 1 :])
        return printed.replace(self._home, "/home/you"), int(self._shell.match[1] or 0)

    def follow(self, block):
        for step in steps(block):
            printed, exit_code = self.type(step.command)
            assert matches(step.output, printed), f"$ {step.command}\n{printed}"
            assert step.output or not exit_code, f"{step.command} failed with {exit_code}"

    def close(self):
        self._shell.close(force=True)
