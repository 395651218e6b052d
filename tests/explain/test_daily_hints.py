import pytest
from harness import assert_refused
from imaged import store_busybox
from images import file
from servers import Files, serving

from sfw_sandbox import Result
from sfw_sandbox._explain import hints
from sfw_sandbox._job.sources import prepare


def hinted(sfw, *words):
    return " ".join(sfw.report(*words)["hints"])


def test_apt_is_not_told_to_mount_a_lock(own_sfw):
    for words in (["apt-get", "install", "hello"], ["apt-get", "update"]):
        said = hinted(own_sfw, "--", *words)
        assert "without root" in said and "--ro" not in said


def test_a_client_that_waits_for_a_port_of_the_hosts_is_told_to_forward_it(own_sfw):
    with serving(own_sfw.project, Files) as server:
        port = server.server_port
        wait = ["sh", "-c", f"until curl -so /dev/null localhost:{port}; do sleep .1; done"]
        message = own_sfw.report("-t1", *wait)["message"]
        assert f"--forward {port}" in message and "--timeout" not in message
        assert f"--forward {port}" in hinted(own_sfw, "curl", f"http://127.0.0.1:{port}")
        assert own_sfw("run", "--forward", str(port), *wait).returncode == 0
    assert own_sfw.report("-t1", *wait)["message"].endswith("raise --timeout")


@pytest.mark.parametrize(
    ("output", "advice"),
    [
        ("curl: (6) Could not resolve host: a.example.com", "--allow-net a.example.com,"),
        ("Error: getaddrinfo EAI_AGAIN a.example.com", "--allow-net a.example.com,"),
        ("dial tcp: lookup a.example.com on 127.0.0.1:53", "--allow-net a.example.com,"),
        ("Pool(host='a.example.com', port=443): Network is unreachable", "net a.example.com,"),
        ("java.net.UnknownHostException: a.example.com", "--allow-net a.example.com,"),
        ("Could not resolve host: $(rm).example.com", "--allow-net HOST,"),
        ("bwrap: No permissions to create a new namespace", "own sandboxing off"),
        ("sh: 1: sudo: not found", "without root"),
    ],
)
def test_what_an_error_says_is_used(project, output, advice):
    assert advice in hints.for_failure(prepare(None), None, output, Result("exited", 1))[0]


def test_a_venv_without_bytecode(own_sfw):
    own_sfw.host("/usr/bin/python3", "-m", "venv", "--without-pip", ".venv")
    (packages,) = own_sfw.project.glob(".venv/lib/*/site-packages")
    own_sfw.write(packages / "a/__init__.py")
    run = [".venv/bin/python", "-c", "import a"]
    assert "no bytecode" in hinted(own_sfw, *run)
    assert hinted(own_sfw, "--cow", *run) == hinted(own_sfw, "true") == ""
    own_sfw.host(*run)
    assert hinted(own_sfw, *run) == ""


def test_a_missing_program_is_not_blamed_on_a_secret(own_sfw):
    own_sfw.write(".env", "K=made-up\n")
    assert "--show" not in hinted(own_sfw, "no-such-program")
    assert "--show .env" in hinted(own_sfw, "false")


def test_an_images_own_command_may_want_its_own_directory(own_sfw):
    image = store_busybox(own_sfw, file("app/a"), WorkingDir="/app", Cmd=["cat", "a"])
    assert hinted(own_sfw, image).endswith("not in /app; add --no-cwd")
    assert own_sfw("run", image, "--no-cwd").returncode == 0
    assert "--no-cwd" not in hinted(own_sfw, image, "cat", "b")


def test_too_many_mounts_are_named_as_the_cause(own_sfw):
    flags = [f"--ro={own_sfw.folder(str(n))}:/data/{n}" for n in range(300)]
    assert_refused(own_sfw("run", *flags, "true"), "this many mounts")
    assert own_sfw("run", *flags[:200], "true").returncode == 0
