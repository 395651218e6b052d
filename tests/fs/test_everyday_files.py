from harness import assert_refused

from sfw_sandbox._fs import system


def test_scratch_directories_are_private_empty_and_counted(own_sfw):
    own_sfw.write("build/old")
    script = "ls -A /var/tmp /data/x build; touch /var/tmp/a /data/x/a build/a && echo written"
    done = own_sfw.sh(script, "--tmpfs=/data/x", "--tmpfs=build")
    assert done.stdout.split() == ["/data/x:", "/var/tmp:", "build:", "written"]
    assert [path.name for path in own_sfw.project.glob("build/*")] == ["old"]
    filling = ["-m", "64", "--tmpfs=/data", "sh", "-c", "head -c 200M /dev/zero >/data/a; sleep 9"]
    assert own_sfw.report(*filling)["status"] == "memory"
    assert_refused(own_sfw("run", "--tmpfs=/proc", "true"), "--tmpfs /proc")


def test_rw_makes_a_directory_only_in_the_project(own_sfw):
    assert own_sfw.mounts("--rw=build")[f"{own_sfw.project}/build"] == "rw"
    assert not (own_sfw.project / "build").exists()
    assert own_sfw("run", "--rw=build", "touch", "build/a").returncode == 0
    assert (own_sfw.project / "build/a").exists()
    for path in ("../beside", "deep/er"):
        assert_refused(own_sfw("run", "--rw", path, "true"), "No such file")


def test_repo_covers_the_whole_repository_from_a_package(own_sfw):
    own_sfw.write("at-top", "top\n")
    package = own_sfw.folder("packages/a")
    assert_refused(own_sfw("run", "--repo", "true", cwd=package), "--repo")
    own_sfw.host("git", "init", "-q")
    done = own_sfw.sh(
        "pwd; cat ../../at-top; echo new >../../at-top", "--repo", "--cow", cwd=package
    )
    assert done.stdout == f"{package}\ntop\n"
    own_sfw("apply", cwd=package)
    assert (own_sfw.project / "at-top").read_text() == "new\n"


def test_settings_are_taken_by_pattern_and_never_where_tokens_live(monkeypatch, tmp_path):
    for name in ("chromium.d/flags", "chromium.d/apikeys", "pip.conf", "npmrc", "gai.conf"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.setattr(system, "_ETC", str(tmp_path))
    assert system.copied_files("none") == [f"{tmp_path}/gai.conf", f"{tmp_path}/chromium.d/flags"]


def test_coverage_data_can_be_read_and_added_to_in_a_read_only_project(own_sfw):
    own_sfw.write("pyproject.toml")
    data = own_sfw.write(".coverage", "old\n")
    assert own_sfw.sh('echo new >>"$COVERAGE_FILE"; cat "$COVERAGE_FILE"').stdout == "old\nnew\n"
    assert data.read_text() == "old\n"
