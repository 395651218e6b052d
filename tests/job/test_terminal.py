import psutil
import pytest
from harness import eventually, role

READ_KEYS = """
import os, tty
tty.setraw(0)
os.write(1, b"raw!")
keys = b""
while len(keys) < 4:
    keys += os.read(0, 9)
print(keys.hex())
"""

# Says when it is ready to be suspended, and each time that it has been resumed.
NAP = """
import signal
signal.signal(signal.SIGINT, signal.SIG_DFL)
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCONT})
print("napping", flush=True)
while signal.sigwait({signal.SIGCONT}):
    print("resumed", flush=True)
"""


@pytest.fixture
def shell(sfw):
    """A terminal whose settings must end as they began."""
    terminal = sfw.terminal()
    answer(terminal, "before=$(stty -g)")
    yield terminal
    assert "same-0" in answer(terminal, '[ "$before" = "$(stty -g)" ]; echo same-$?')
    terminal.close(force=True)


def answer(shell, line, prompt="host> "):
    shell.sendline(line)
    shell.expect_exact(prompt)
    return shell.before


def start(shell, script, flags=""):
    shell.sendline(f"sfw-sandbox run {flags} -- bash -c 'echo start$((1+1)); {script}'")
    shell.expect_exact("start2")


def inner_bash(shell):
    answer(shell, "sfw-sandbox run -e PS1='in''> ' -- bash --norc", "in> ")
    return lambda line: answer(shell, line, "in> ")


def test_bash_has_job_control(shell, sfw):
    sfw.write("nap.py", NAP)
    inner = inner_bash(shell)
    assert "no job control" not in shell.before
    shell.sendline("python3 nap.py")
    shell.expect_exact("napping")
    shell.sendcontrol("z")
    shell.expect_exact("Stopped")
    shell.expect_exact("in> ")
    shell.sendline("fg")
    shell.expect_exact("resumed")
    shell.sendcontrol("c")
    shell.expect_exact("in> ")
    assert "code-130" in inner("echo code-$?")
    shell.sendcontrol("d")
    shell.expect_exact("host> ")


def test_the_size_follows_the_window(shell):
    shell.setwinsize(30, 100)
    start(shell, 'stty size; trap "stty size; exit" WINCH; echo armed; while :; do sleep 0.1; done')
    shell.expect_exact("30 100")
    shell.expect_exact("armed")
    shell.setwinsize(41, 123)
    shell.expect_exact("41 123")
    shell.expect_exact("host> ")


def test_a_password_prompt_on_dev_tty_does_not_echo(shell, sfw):
    sfw.write("ask.py", "import getpass; print(getpass.getpass('Word: ')[::-1])")
    shell.sendline("sfw-sandbox run python3 ask.py")
    shell.expect_exact("Word: ")
    seen = answer(shell, "hunter2")
    assert "2retnuh" in seen
    assert "hunter2" not in seen
    assert "Warning" not in seen


def test_line_editing_and_an_interrupt_leave_no_stray_input(shell):
    reader = 'sh -c "echo reading; exec head -1"'
    start(shell, f'trap "echo caught" INT; {reader}; read x; echo "<$x>"')
    shell.expect_exact("reading")
    shell.send("lost")
    shell.expect_exact("lost")  # The echo of the terminal inside.
    shell.sendcontrol("c")
    shell.expect_exact("caught")
    assert "<ok>" in answer(shell, "wrong\x15okk\x7f")


def test_a_raw_program_gets_control_keys_as_data(shell, sfw):
    sfw.write("keys.py", READ_KEYS)
    shell.sendline("sfw-sandbox run python3 keys.py")
    shell.expect_exact("raw!")
    shell.send("\x03\x1a\x1c\r")
    shell.expect_exact("031a1c0d")
    shell.expect_exact("host> ")


def test_vim_and_less(shell, sfw):
    answer(shell, "echo first-line >a")
    shell.sendline("sfw-sandbox run --rw . vim -u NONE a")
    shell.expect_exact("first-line")
    shell.send("Aok\x1b:wq\r")
    shell.expect_exact("host> ")
    shell.sendline("sfw-sandbox run sh -c 'cat a | less'")
    shell.expect_exact("first-lineok")
    shell.send("q")
    shell.expect_exact("host> ")


def test_colour_and_redirected_streams(shell, sfw):
    sfw.folder("folder")
    assert "\x1b[01;34mfolder" in answer(shell, "sfw-sandbox run ls --color=auto")
    answer(shell, "sfw-sandbox run sh -c 'test -t 1 && test ! -t 2 && echo e >&2' 2>err")
    answer(shell, "sfw-sandbox run sh -c 'test -t 1 || echo o' >out")
    assert [(sfw.project / name).read_bytes() for name in ("err", "out")] == [b"e\n", b"o\n"]


def test_typed_lines_reach_a_redirected_command(shell):
    shell.sendline(
        "sfw-sandbox run sh -c 'echo go$((1+1)); while read x; do echo $x | rev; done' | cat"
    )
    shell.expect_exact("go2")
    shell.sendline("abc")
    shell.expect_exact("cba")
    shell.sendcontrol("d")
    shell.expect_exact("host> ")


@pytest.mark.parametrize("redirect", ["", "</dev/null"])
def test_ctrl_z_suspends_the_run_and_freezes_the_sandbox(shell, sfw, redirect):
    sfw.write("nap.py", NAP)
    start(shell, "exec python3 nap.py", redirect)
    shell.expect_exact("napping")
    shell.sendcontrol("z")
    shell.expect_exact("Stopped")
    shell.expect_exact("host> ")
    sentry = role(sfw.processes(), "boot")
    eventually(lambda: sentry.status() == psutil.STATUS_STOPPED)
    shell.sendline("fg")
    shell.expect_exact("resumed")
    shell.sendcontrol("c")
    shell.expect_exact("host> ")
    assert "code-130" in answer(shell, "echo code-$?")


def test_a_job_cannot_suspend_its_own_watchdog(shell):
    start(shell, "kill -TSTP $$; sleep 600", "-t 1")
    shell.expect_exact("timeout running program")
    shell.expect_exact("host> ")


def test_a_run_in_the_background_neither_hangs_nor_reads(shell):
    script = "echo up$((1+1)); until [ -e go ]; do sleep 0.02; done; echo bg$((1+1))"
    shell.sendline(f"sfw-sandbox run sh -c '{script}' &")
    shell.expect_exact("up2")
    # Typed while the run is live. Only if the shell gets this line does the run end.
    shell.sendline("touch go; wait $!; echo code-$?")
    shell.expect_exact("bg2")
    shell.expect_exact("code-0")
    shell.expect_exact("host> ")


@pytest.mark.parametrize("end", ["timeout", "launcher", "sentry"])
def test_the_terminal_is_restored_on_every_way_out(shell, sfw, end):
    answer(shell, 'f() { sfw-sandbox "$@"; [ $before = $(stty -g) ]; echo kept-$?; }')
    shell.sendline(
        f"f run -t {2 if end == 'timeout' else 60} sh -c 'stty raw; echo go$((1+1)); sleep 600'"
    )
    shell.expect_exact("go2")
    if end == "launcher":
        psutil.Process(shell.pid).children()[0].terminate()
    elif end == "sentry":
        role(sfw.processes(), "boot").kill()
    shell.expect_exact("kept-0")
    shell.expect_exact("host> ")


def test_hints_show_on_a_terminal_unless_quiet(shell):
    assert "hint: the project is read-only" in answer(shell, "sfw-sandbox run touch a")
    assert "hint" not in answer(shell, "sfw-sandbox run --quiet touch a")
