from harness import assert_refused

INSTALL = """mkdir -p node_modules/a .github/workflows .vscode src bin .git/hooks
touch .github/workflows/ci.yml .vscode/tasks.json Makefile .envrc .git/hooks/pre-commit
for n in $(seq 60); do echo $n >node_modules/a/$n.js; echo $n >src/$n.js; echo $n >bin/$n; done
chmod +x bin/* node_modules/a/1.js
ln -s .. src/up; ln -s ../src/up/.. node_modules/sly; touch "$(printf 'bin/0\\033[2J')"
"""


def test_a_large_set_fits_a_screen_and_can_be_taken_in_parts(own_sfw):
    own_sfw.sh(INSTALL, "--cow")
    facts = own_sfw.json("diff", "--summary", "--json")
    assert [(item["path"], item["reason"]) for item in facts["attention"][:7]] == [
        ("node_modules/sly", "link out of the project"),
        (".git/hooks/pre-commit", "git hook or setting"),
        (".github/workflows/ci.yml", "CI file"),
        (".vscode/tasks.json", "editor or agent setting"),
        (".envrc", "shell setting"),
        ("Makefile", "build file"),
        ("bin/1", "executable"),
    ]
    (folded,) = facts["folded"]
    assert (folded["path"], folded["added"], folded["executables"]) == ("node_modules", 60, 1)
    shown = own_sfw("diff", "--summary").stdout
    assert shown.count("\n") <= 24 and "\x1b" not in shown
    assert shown.index("ci.yml") < shown.index("node_modules/  60 added") < shown.index("src/  61")

    globs = ["--only=src", "--only=*file", "--exclude=src/??*.js", "--exclude=src/up"]
    assert own_sfw("diff", *globs).stdout.count("diff --git") == 10
    assert len(own_sfw.json("apply", "--json", *globs)["applied"]) == 10
    assert sorted(path.name for path in own_sfw.project.iterdir()) == ["Makefile", "src"]
    assert_refused(own_sfw("diff", "--only=absent"), "matches no change")


def test_a_long_diff_is_paged_and_a_shell_says_where_it_is(own_sfw):
    shell = own_sfw.terminal()
    for program in ("sh", "bash"):
        shell.sendline(f"sfw-sandbox run --cow {program}")
        shell.expect(r"\(sandbox\) (\$|~\S+\$) $")
        shell.sendline("seq 99 >long; exit")
        shell.expect_exact("host> ")
    shell.sendline("PAGER='tee ../paged' sfw-sandbox diff")
    shell.expect_exact("host> ")
    paged = (own_sfw.home / "paged").read_text()
    assert paged.index(": 1 added") < paged.index("+99")
    shell.close()


def test_a_bulk_name_hides_nothing(own_sfw):
    paths = [".github/node_modules/action.yml", "tools/venv/Makefile", "node_modules"]
    script = f"mkdir -p .github/node_modules tools/venv; touch {' '.join(paths)}; chmod +x node_*"
    own_sfw.sh(script, "--cow")
    assert [i["path"] for i in own_sfw.json("diff", "--summary", "--json")["attention"]] == paths


def test_a_person_is_told_of_the_files_and_not_of_gits_objects(own_sfw):
    git = "git -c user.name=a -c user.email=a@example.com"
    own_sfw.bash(f"git init -q; {git} commit -qm first --allow-empty")
    done = own_sfw.sh(f"{git} commit -qm empty --allow-empty", "--cow")
    assert "changes to git's history kept" in done.stderr
    done = own_sfw.sh(f"touch Containerfile; git add .; {git} commit -qm second", "--cow")
    assert "1 change kept" in done.stderr
    assert own_sfw("diff", "--stat").stdout.endswith("1 added, 0 changed, 0 deleted\n")
    facts = own_sfw.json("diff", "--summary", "--json")
    assert (facts["count"] - facts["history"], facts["attention"][0]["reason"]) == (1, "build file")
