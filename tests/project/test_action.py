"""The steps of action.yml, run as a runner would run them."""

import json
import os
import re
import sys

import yaml
from harness import ROOT

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


def run_steps(cli, given):
    inputs = {name: entry.get("default") for name, entry in ACTION["inputs"].items()} | given

    def expand(text):
        return re.sub(r"\$\{\{ inputs\.([\w-]+) \}\}", lambda match: inputs[match[1]], text)

    runner = {
        **os.environ,
        **{name: cli.env[name] for name in ("SFW_SANDBOX_RUNSC", "SFW_SANDBOX_STATE_DIR")},
        "PYTHON": sys.executable,
        "PIP_NO_COMPILE": "1",
        "GITHUB_ACTION_PATH": str(ROOT),
        "GITHUB_OUTPUT": str(cli.base / "outputs"),
        "RUNNER_TEMP": str(cli.folder(cli.base / "temp")),
        "XDG_DATA_HOME": str(cli.base / "data"),
    }
    for step in ACTION["runs"]["steps"]:
        assert "${{" not in step["run"]
        env = runner | {name: expand(value) for name, value in step["env"].items()}
        cwd = cli.project / expand(step.get("working-directory", "."))
        done = cli.host("bash", "-eo", "pipefail", "-c", step["run"], env=env, cwd=cwd)
    return done


def test_inputs_are_data_and_output_issues_no_commands(own_sfw):
    own_sfw.folder("out dir")
    own_sfw.write("pip.py", f"open('{own_sfw.project}/escaped', 'w')")
    given = {
        "run": 'touch "out dir/built"; echo "$A"; printf ::error::forged >&2; exit 3',
        "options": "--rw out dir\r\n\n--env=A=$(touch escaped) *\n--quiet",
        "allow-user-namespaces": "false",
    }
    done = run_steps(own_sfw, given)
    first, *output, last = done.stdout.splitlines()
    token = first.removeprefix("::stop-commands::")
    assert (len(token), last) == (32, f"::{token}::")
    assert (output, done.stderr) == (["$(touch escaped) *", "::error::forged"], "")
    assert (own_sfw.project / "out dir/built").exists()
    assert not (own_sfw.project / "escaped").exists()
    with open((own_sfw.base / "outputs").read_text().strip().removeprefix("report=")) as report:
        assert json.load(report)["exit_code"] == done.returncode == 3


def test_several_options_on_one_line_are_refused(own_sfw):
    script = ROOT / "scripts/action-run"
    for line in ("--rw build --timeout 1s", "--rw=build -t 1s", "--cow --trace"):
        done = own_sfw.host(script, env={"SANDBOX_OPTIONS": line})
        assert done.returncode == 125 and "each on its own line" in done.stderr
