"""Every example in the README and the guides is run, page by page, in a small project."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
from harness import ROOT, SYSTEM_PATH
from imaged import mirror_flags, store_layout, store_python

BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```")
# The recipes there need sudo or a service, and the page says that they have not been run.
NOT_RUN = {"ci.md", "architecture.md"}
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if page.name not in NOT_RUN and BLOCK.search(page.read_text())
]
SCRIPTS = {"test": "ls built", "dev": "true", "prepare": "touch built"}
PROJECT = {
    "Makefile": "all:\n\tmkdir -p build && touch build/a\ntest lint:\n\ttrue\n",
    "package.json": json.dumps({"scripts": SCRIPTS}),
    "package-lock.json": json.dumps({"lockfileVersion": 3, "packages": {"": {}}}),
    ".npmrc": "offline=true\naudit=false\nupdate-notifier=false\n",
    "test_a.py": "def test():\n    pass\n",
    "src/a.py": "a=1\n",
    "input.csv": "1\n",
    "analyse.py": "import os\n\nos.mkdir('/tmp/out')\n",
    "solution.py": "print(input())\n",
}
HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "", "version": ""},
}


def run_block(sfw, kind, text):
    if kind == "json" and "mcpServers" in text:
        (server,) = json.loads(text)["mcpServers"].values()
        hello = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO})
        done = sfw.host(server["command"], *server["args"], input=hello + "\n")
        assert "serverInfo" in done.stdout
    elif kind == "json":
        done = sfw("batch", input=text)
        assert {json.loads(line)["exit_code"] for line in done.stdout.splitlines()} == {0}
    elif kind == "toml":
        sfw.write(sfw.home / ".config/sfw-sandbox/profiles/example.toml", text)
        done = sfw("run", "--profile=example", "--", "true")
    elif kind == "console":
        # test_packaging.py runs scripts/install, and scripts/test is what runs us.
        done = sfw.host("bash", "-ec", "\n".join(re.findall(r"(?m)^\$ (sfw-sandbox .*)", text)))
    else:
        program, name = {"sh": ("bash", "sh"), "python": ("python", "py"), "js": ("node", "mjs")}[
            kind
        ]
        options = ["-eo", "pipefail"] if kind == "sh" else []
        done = sfw.host(program, *options, sfw.write(f"example.{name}", text))
    assert done.returncode == 0, (text, done.stdout, done.stderr)


def with_stand_ins(sfw, request, text):
    """Each image and registry that a page names is one of ours, so that nothing is pulled."""
    if "--image python:3.13" in text:
        store_python(sfw, name="python:3.13")
    if "--image debian" in text:
        store_layout(sfw, request.getfixturevalue("debian_layout"), "debian")
    if "registry.example.com/team/app" in text:
        registry = request.getfixturevalue("registry")
        name = registry.push(request.getfixturevalue("busybox_layout"), "team/app:1.0")
        text = text.replace("registry.example.com/team/app:1.0", name)
    if (mirror := "--allow-net mirror.example.com") in text:
        text = text.replace(mirror, " ".join(mirror_flags()))
    return text


@pytest.mark.parametrize("page", PAGES, ids=os.path.basename)
def test_the_examples(own_sfw, page, request):
    own_sfw.env["PATH"] = f"{Path(sys.executable).parent}:{SYSTEM_PATH}"
    own_sfw.env["API_KEY"] = "made-up-value"
    for name, text in PROJECT.items():
        own_sfw.write(name, text)
    for name in ("install.sh", "fetch", "agent"):
        own_sfw.write(name, "#!/bin/sh\n", 0o755)
    for kind, text in BLOCK.findall(with_stand_ins(own_sfw, request, page.read_text())):
        if kind not in ("nginx", "text"):  # The latter shows a terminal, or needs a service.
            run_block(own_sfw, kind, text)


def test_each_link_leads_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\(([\w./]*)(?:#([\w-]+))?\)", page.read_text()):
            text = (page.parent / path if path else page).read_text()
            headings = re.findall(r"(?m)^#+ (.*)", text.lower())
            anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
            assert not anchor or anchor in anchors, (page.name, path, anchor)
