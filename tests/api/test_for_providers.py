"""The parts of the public API that a container's callers rely on."""

import asyncio

import pytest

import sfw_sandbox as sfw
from sfw_sandbox import aio


@pytest.fixture
def config(project, busybox_layout):
    sfw.import_image(busybox_layout, "bb")
    return sfw.Config(image="bb", cwd=False)


def test_files_have_the_rights_of_the_user_that_is_named(config, project):
    with sfw.Sandbox(config) as box:
        app = box.files.as_user("app")
        box.files.write("/root/private", "mine")
        (project / "given").write_text("given")
        for act in (app.read, app.remove, lambda path: app.download(path, "got")):
            with pytest.raises(PermissionError):
                act("/root/private")
        assert app.as_user(None).read("/root/private") == b"mine"
        app.write("/tmp/written", "")
        app.upload("given", "/tmp")
        assert box.run(["stat", "-c%U", "/tmp/written", "/tmp/given"]).stdout == b"app\napp\n"


def test_what_a_job_lacks_has_its_own_error(config):
    with sfw.Sandbox(config) as box:
        with pytest.raises(sfw.UnknownUserError, match="ghost"):
            box.run(["true"], user="ghost")
        with pytest.raises(sfw.UnknownUserError, match="ghost"):
            box.files.as_user("ghost").read("/etc/passwd")
        with pytest.raises(sfw.NoDirectoryError, match="/nowhere"):
            box.run(["true"], workdir="/nowhere")


def test_the_hosts_system_has_no_other_user(box):
    with pytest.raises(sfw.SandboxError, match="only in an image"):
        box.files.as_user("root")


def test_keep_last_keeps_the_end_of_each_stream(box):
    heard = []
    script = "seq 100000; echo short >&2"
    result = box.run(["sh", "-c", script], keep_last=13, on_stdout=heard.append)
    assert (result.ok, result.stdout, result.stderr) == (True, b"99999\n100000\n", b"short\n")
    assert len(b"".join(heard)) == result.stdout_bytes == 588895
    assert box.run(["yes"], keep_last=10, limits={"max_output": "1m"}).status == "output"


def test_cancelling_a_build_ends_its_step(config, project):
    (project / "Dockerfile").write_text("FROM bb\nRUN sleep 600\n")

    async def main():
        began = asyncio.Event()
        build = aio.build_image("slow", ".", on_step=lambda line: "RUN" in line and began.set())
        task = asyncio.create_task(build)
        await began.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return [image["name"] for image in await aio.list_images()]

    assert asyncio.run(main()) == ["bb:latest"]
