"""`image build`, with its steps in real sandboxes."""

import json
import os
import signal
from pathlib import Path

import pytest
from harness import assert_refused
from origin import TOKEN, origin
from servers import serving

NO_RUNSC = {"SFW_SANDBOX_RUNSC": "/nonexistent"}


@pytest.fixture
def make(sfw, busybox_layout):
    return builder(sfw, busybox_layout)


def builder(sfw, busybox_layout):
    """Builds the image `app`. The text, if any, becomes the Dockerfile after `FROM box`."""
    assert sfw("image", "import", busybox_layout, "box").returncode == 0

    def make(text, *flags, **options):
        if text:
            sfw.write("Dockerfile", "FROM box\n" + text)
        return sfw("image", "build", "--pull=never", "-t", "app", *flags, ".", **options)

    return make


def inside(sfw, *argv):
    return sfw("run", "--pull=never", "--image=app", "--no-cwd", "--", *argv).stdout


def test_an_ordinary_dockerfile_builds_runs_and_is_not_built_twice(sfw, make):
    sfw.write("src/hello", "hello\n")
    done = make(
        """ARG WHO=nobody GONE=1
WORKDIR /build
COPY src .
RUN <<EOF cat >>hello && echo builder:x:77:77::/home/builder: >>/etc/passwd
$WHO
EOF
RUN <<-EOF
\t#!/bin/awk -f
\tBEGIN { print "awk" >> "hello" }
EOF
FROM 0unused AS unused
RUN false
FROM box
COPY --from=0 /etc/passwd /etc/group /etc/
USER builder
WORKDIR /srv/app
COPY --from=0 --chown=builder /build/hello .
SHELL ["/bin/sh", "-ec"]
ENV KEPT=kept
RUN id -un >>hello; echo "$KEPT$GONE $HOME" >>hello; echo said; echo too >&2
ENTRYPOINT ["cat"]
CMD ["hello"]
""",
        "--build-arg=WHO",
        "--build-arg=TYPO=1",
        env={"WHO": "world"},
    )
    assert done.returncode == 0, done.stderr
    assert "\nsaid\ntoo\n" in done.stderr and "[3/16] WORKDIR /build\n" in done.stderr
    assert "no ARG uses --build-arg TYPO" in done.stderr
    assert inside(sfw) == "hello\nworld\nawk\nbuilder\nkept /home/builder\n"
    again = make("", "--build-arg=WHO=world", "-q", "--json", env=NO_RUNSC)
    assert (json.loads(again.stdout)["id"] + "\n", again.stderr) == (done.stdout, "")
    assert "runsc" in make("", "--build-arg=WHO=other", env=NO_RUNSC).stderr


def test_a_failed_step_names_its_line_and_keeps_the_steps_before_it(sfw, make):
    first = "RUN rm /bin/vi; echo first\n\n"
    failed = make(first + "RUN echo why; touch /half; exit 3", "-q", "--json")
    assert (failed.returncode, json.loads(failed.stdout)["exit_code"]) == (3, 3)
    assert failed.stderr == "why\nsfw-sandbox: Dockerfile:4: RUN exited with status 3\n"
    assert [image["name"] for image in sfw.json("image", "list", "--json")] == ["box:latest"]
    assert "--trace" not in json.dumps(json.loads(make("RUN missing", "--json").stdout))
    done = make(first + "RUN test ! -e /half && test ! -e /bin/vi")
    assert done.returncode == 0 and "echo first (cached)\n" in done.stderr
    assert "\nfirst\n" in make("", "--no-cache").stderr


def test_a_step_has_the_limits_that_are_given_and_none_of_the_hosts_files(sfw, make):
    done = make("RUN sleep 60", "--timeout=300ms")
    assert done.returncode == 124 and "Dockerfile:2: " in done.stderr and "--timeout" in done.stderr
    done = make(f"RUN ulimit -n; ls {sfw.project}", "--max-open-files=77", "--json")
    assert "\n77\n" in done.stderr and "No such file" in done.stderr
    assert json.loads(done.stdout)["limits"]["timeout"] is None


def test_a_step_that_lacked_the_network_is_done_again_once_it_has_it(sfw, make):
    with serving(sfw.write("site/a", "fetched").parent) as site:
        make(f"RUN wget -qO /a {site.url}/a || echo offline >/a")
        assert (inside(sfw, "cat", "/a"), site.requests) == ("offline\n", [])
        assert "(cached)" in make("").stderr
        online = make("", "--allow-net", site.address)
    assert inside(sfw, "sh", "-c", "cat /a; env | grep -i proxy") == "fetched"
    assert make("", "--network=host", env=NO_RUNSC).stdout == online.stdout


def test_neither_an_argument_nor_a_proxy_is_stored(sfw, make):
    flags = "--build-arg=KEY=made-up-key", "--build-arg=ftp_proxy=made-up-proxy"
    done = make("ARG KEY\nRUN echo $KEY $ftp_proxy", *flags)
    assert "\nmade-up-key made-up-proxy\n" in done.stderr
    stored = [path for path in Path(sfw.home, ".local").rglob("*") if path.is_file()]
    assert stored and not [path for path in stored if b"made-up-" in path.read_bytes()]
    assert make("", flags[0], "--build-arg=ftp_proxy=other", env=NO_RUNSC).stdout == done.stdout


def test_a_proxy_that_the_file_sets_is_part_of_a_steps_key(make):
    for value in ("one", "two"):
        done = make(f"ENV no_proxy={value}\nRUN echo $no_proxy", "--build-arg=no_proxy=given")
        assert f"\n{value}\n" in done.stderr


def test_a_secret_serves_a_step_and_reaches_no_image_and_no_other_build(own_sfw, busybox_layout):
    sfw, make = own_sfw, builder(own_sfw, busybox_layout)
    with origin(sfw.folder("../origin"), is_secure=False) as api:
        text = f"""RUN echo "$KEY" >/key; wget -qO /a --header "X-Api-Key: $KEY" \\
            http://{api.address}/hello || echo refused >/a"""
        without = make(text, f"--allow-net={api.address}")
        assert inside(sfw, "cat", "/a") == "refused\n"
        done = make("", f"--secret=KEY@{api.address}", env={"KEY": TOKEN})
    assert inside(sfw, "sh", "-c", "cat /a; tr -s '*' </key; echo $KEY") == "welcome\n*\n\n"
    stored = b"".join(path.read_bytes() for path in sfw.home.rglob("*") if path.is_file())
    assert TOKEN not in done.stderr and TOKEN.encode() not in stored
    assert b"sfw-placeholder" not in stored
    assert make("", env=NO_RUNSC).stdout == without.stdout != done.stdout


def test_an_interrupt_leaves_the_store_whole(sfw, make):
    text = "FROM box\nRUN echo one >/one\n"
    sfw.write("Dockerfile", text + "RUN echo waiting; sleep 60")
    with sfw.start("image", "build", "--pull=never", "-t", "app", ".") as process:
        assert b"waiting\n" in process.stderr
        process.send_signal(signal.SIGINT)
        assert (process.wait(30), process.stderr.read().strip()) == (130, b"")
    assert not os.listdir(sfw.home / ".local/share/sfw-sandbox/images/tmp")
    assert make("", "-f-", input=text, env=NO_RUNSC).returncode == 0
    assert inside(sfw, "cat", "/one") == "one\n"


def test_what_can_be_known_is_refused_before_any_step(sfw, make):
    sfw.write("closed/a").parent.chmod(0)
    for line, cause in {
        "COPY none /": "none is not in the context",
        "COPY . /": "closed: Permission denied",
        "EXPOSE $PATH": "not a port",
        "COPY --from=absent a /": "absent is not stored",
    }.items():
        assert_refused(make(f"RUN echo ran\n{line}"), "Dockerfile:3: ", cause)
    sfw.write(".dockerignore", "closed")
    assert make("COPY . /").returncode == 0
    (sfw.project / "closed").chmod(0o700)


def test_another_locale_keeps_the_names_of_files_and_does_not_guess_at_text(sfw, make):
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    sfw.write("d/café")
    assert_refused(make("COPY d/café /", env=ascii_only), "Dockerfile:2: ", "LC_ALL")
    assert make("COPY d /d", env=ascii_only).returncode == 0
    assert inside(sfw, "sh", "-c", "echo /d/*") == "/d/café\n"


def test_a_base_is_pulled_only_once_the_file_has_been_checked(sfw, registry, busybox_layout):
    name = registry.push(busybox_layout, "building/base:1")
    sfw.write("Dockerfile", f"FROM {name}\nCMD echo pulled\nRUN --mount=type=ssh true")
    assert_refused(sfw("image", "build", "-t", "app", "."), "Dockerfile:3: RUN --mount")
    assert sfw.json("image", "list", "--json") == []
    sfw.write("Dockerfile", f"FROM {name}\nCMD echo pulled")
    shell = sfw.terminal()
    shell.sendline(f"sfw-sandbox image build -t app --allow-net {registry.host} .; exit")
    for text in ("Unpacking", "[2/2] CMD", "sha256:"):
        shell.expect_exact(text)
    shell.wait()
    assert inside(sfw) == "pulled\n"


def test_a_profile_gives_what_a_build_can_use(sfw, make):
    sfw.write(".env", "TOKEN=made-up")
    sfw("profile", "save", "p", "--show=.env", "--cow", "--max-open-files=66")
    done = make("COPY .env /\nRUN cat /.env; ulimit -n", "--profile=p")
    assert "a build takes no cow" in done.stderr and "TOKEN=made-up66\n" in done.stderr
    done = make("")
    assert (
        "made-up" not in done.stderr and "copied empty or without credentials: .env" in done.stderr
    )


@pytest.mark.parametrize("text", ["FROM {}", "FROM scratch\nCOPY --from={} a /"])
def test_a_dockerfile_pulls_from_this_machine_only_if_the_steps_may_reach_it(sfw, text):
    with serving(sfw.folder("empty")) as site:
        sfw.write("Dockerfile", text.format(f"{site.address}/base"))
        for flags in ([], ["--allow-net=*"]):
            done = sfw("image", "build", "-t", "app", *flags, ".")
            assert_refused(done, "Dockerfile:", f"--allow-net {site.address}")
        assert site.requests == []
        for flag in ("--network=host", f"--allow-net={site.address}"):
            assert_refused(sfw("image", "build", "-t", "app", flag, "."), "answered 404")
