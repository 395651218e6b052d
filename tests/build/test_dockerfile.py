"""Reading a Dockerfile, up to what its instructions mean. No sandbox is needed."""

import fnmatch
import subprocess

import pytest
from hypothesis import given, settings, strategies as st

from sfw_sandbox import SandboxError
from sfw_sandbox._build import dockerfile, modes
from sfw_sandbox._build.evaluation import Evaluation
from sfw_sandbox._build.expansion import Expander
from sfw_sandbox._build.stages import Recipe
from sfw_sandbox._fs.environment import DEFAULT_PATH


def recipe(text, target=None, **given):
    data = text if isinstance(text, bytes) else text.encode()
    return Recipe(dockerfile.parse(data, "Dockerfile"), given, target, "amd64")


def evaluated(text, base=None, **given):
    """The last stage's settings and actions."""
    found = recipe(text, **given)
    evaluation = Evaluation(found.scope, base or {})
    actions = list(map(evaluation.apply, [*found.stages.values()][-1].instructions))
    return evaluation.settings, list(filter(None, actions))


def scripts(text):
    return [action.argv[-1] for action in evaluated("FROM a\n" + text)[1]]


def test_a_continued_line_skips_comments_and_blank_lines():
    text = "  run one \\  \n# a comment \\\n\n   # another\n  two\\\nthree # kept\nRUN four \\\\\n"
    assert scripts(text + "RUN five \\") == ["one   twothree # kept", "four \\\\", "five"]


def test_directives_count_only_at_the_top():
    top = "# syntax=docker/dockerfile:1.7\n#  ESCAPE = `\n# check=skip=all\n"
    body = "FROM a\nRUN dir c:\\\nRUN one `\n two\n"
    assert [run.argv[-1] for run in evaluated(top + body)[1]] == ["dir c:\\", "one  two"]
    with pytest.raises(SandboxError, match="Dockerfile:8: TWO is not"):
        recipe("# hello\n" + top + body)


def test_what_is_not_a_json_array_is_the_shell_form():
    text = """FROM a\nRUN ["echo", "$A"]\nRUN ['echo']\nSHELL ["bash", "-ec"]\nRUN [ -f x ]\n"""
    assert [run.argv for run in evaluated(text)[1]] == [
        ["echo", "$A"],
        ["/bin/sh", "-c", "['echo']"],
        ["bash", "-ec", "[ -f x ]"],
    ]


def test_here_documents_reach_the_shell_as_written():
    assert scripts("RUN <<EOF\n# kept\n\necho $A \\\nEOF\n") == ["# kept\n\necho $A \\\n"]
    assert scripts("RUN <<-END\n\t\tone\n\tEND\n") == ["one\n"]
    several = "cat <<A >a && cat << 'B' >b\n$1\nA\n EOF\nB"
    assert scripts(f"RUN {several}\nRUN next") == [several, "next"]
    for text in ("echo '<<EOF' \"a <<B\"", "cat <<<word", "echo $((1<<2))", "echo it's <<A"):
        assert scripts(f"RUN {text}") == [text]


def test_a_here_document_that_names_its_interpreter_is_a_script():
    (run,) = evaluated("FROM a\nRUN <<-EOF\n\t#!/usr/bin/env python3\n\tprint(1)\nEOF")[1]
    assert run.scripts == {run.argv[0]: "#!/usr/bin/env python3\nprint(1)\n"}


def test_copy_expands_a_here_document_unless_its_name_is_quoted():
    text = """FROM a\nARG A=1\nCOPY <<one <<"two" /to/\n'$A' "\\$A"\none\n$A\ntwo\n"""
    assert evaluated(text)[1][0].documents == {"one": "'1' \"$A\"\n", "two": "$A\n"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_a_file_means_the_same_however_it_was_saved(encoding, ending):
    text = "# escape=`\nFROM a\nENV A=é `\n B=2\nRUN <<EOF\necho\nEOF\n"
    assert evaluated(text.replace("\n", ending).encode(encoding)) == evaluated(text)


def test_other_bytes_may_stand_in_a_comment_alone():
    assert recipe(b"# caf\xe9\nFROM a\n").stages
    with pytest.raises(SandboxError, match=r"Dockerfile:2: .*UTF-8"):
        recipe(b"FROM a\nENV A=caf\xe9\n")


_WORDS = r"""
    $A ${A}x $Ax a$ $NONE '$A' "$A" \$A "\$A" "a\b" a\b "it's" ${NONE:-d} ${E:-d} ${E-d}
    ${A:+y} ${E:+y} ${E+y} ${NONE+y} ${NONE:-${A:+"}"}} ${A:?no} ${E?no} ${A#*/} ${A##*/}
    ${A%.*} ${A%%.*} ${A#x} ${A%?z} ${A/./_} ${A//./_} ${A/b*./-} ${A//\//:} ${A%\*} ${A/?/$E}
"""


@pytest.mark.parametrize("word", _WORDS.split())
def test_a_word_expands_as_in_bash(word):
    variables = {"A": "a/b/c.tar.gz", "E": ""}
    argv = ["/bin/bash", "-c", f"printf %s {word}"]
    expected = subprocess.run(argv, env=variables, capture_output=True, text=True, check=True)
    assert Expander().word(word, variables) == expected.stdout


@settings(max_examples=300)
@given(st.text("ab", max_size=7), st.text("ab*?", max_size=5))
def test_trimming_takes_the_shortest_or_the_longest_match(value, pattern):
    cuts = range(len(value) + 1)
    tails = [value[cut:] for cut in cuts if fnmatch.fnmatch(value[:cut], pattern)] or [value]
    heads = [value[:cut] for cut in cuts if fnmatch.fnmatch(value[cut:], pattern)] or [value]
    for sign, expected in {"#": tails[0], "##": tails[-1], "%": heads[-1], "%%": heads[0]}.items():
        assert Expander().word(f"${{V{sign}{pattern}}}", {"V": value}) == expected


def test_many_stars_do_not_take_for_ever():
    for sign, end in (("##", ""), ("%", ""), ("//", "/x")):
        word = f"${{V{sign}{'*a' * 40}*b*{end}}}"
        assert Expander().word(word, {"V": "a" * 20_000}) == "a" * 20_000


def test_env_has_two_forms_and_sees_the_values_from_before_its_line():
    text = (
        """FROM a\nENV A=1 B="x y" C=a\\ b\nENV A=2 D=$A\nENV E  one "two" $A=\nENV PATH=/o:$PATH"""
    )
    assert evaluated(text, {"Env": ["Z=base"]})[0]["Env"] == [
        *("Z=base", f"PATH=/o:{DEFAULT_PATH}", "A=2", "B=x y", "C=a b", "D=1", "E=one two 2="),
    ]


def test_an_arg_reaches_run_from_where_it_is_declared_and_is_not_stored():
    text = "ARG G=1 H=2\nFROM a:$G\nRUN x\nARG G TARGETARCH UNSET A=default B=$G\nRUN x"
    stored, (before, after) = evaluated(text, A="given")
    assert before.env == {"PATH": DEFAULT_PATH}
    assert after.env == before.env | {"G": "1", "TARGETARCH": "amd64", "A": "given", "B": "1"}
    assert stored["Env"] == [f"PATH={DEFAULT_PATH}"]
    found = recipe(text, G="7", TYPO="1", https_proxy="x")
    assert (found.stages[0].base, found.unused) == ("a:7", ["TYPO"])


def test_an_entry_point_resets_only_an_inherited_command():
    base = {"Cmd": ["sh"]}
    assert "Cmd" not in evaluated('FROM a\nENTRYPOINT ["e"]', base)[0]
    stored, _ = evaluated('FROM a\nCMD ["c"]\nENTRYPOINT e $A', base)
    assert (stored["Entrypoint"], stored["Cmd"]) == (["/bin/sh", "-c", "e $A"], ["c"])


def test_the_rest_is_recorded():
    text = """FROM a
        ARG PORTS="53/UDP 8-9"
        LABEL "a b"=c d=
        EXPOSE 80 $PORTS
        VOLUME ["/a b"]
        VOLUME /c /d
        STOPSIGNAL SIGRTMIN+3
        HEALTHCHECK --interval=1m30s --start-period=1s --retries=3 CMD test -f /ok
        WORKDIR /one
        WORKDIR ../two/
        USER app:app
    """
    stored, _ = evaluated(text, {"Labels": {"old": "1"}, "Volumes": None})
    del stored["Env"]
    assert stored == {
        "Labels": {"old": "1", "a b": "c", "d": ""},
        "ExposedPorts": {"80/tcp": {}, "53/udp": {}, "8/tcp": {}, "9/tcp": {}},
        "Volumes": {"/a b": {}, "/c": {}, "/d": {}},
        "StopSignal": "SIGRTMIN+3",
        "Healthcheck": {
            "Test": ["CMD-SHELL", "test -f /ok"],
            "Interval": 90 * 10**9,
            "StartPeriod": 10**9,
            "Retries": 3,
        },
        "WorkingDir": "/two",
        "User": "app:app",
    }


def test_only_the_stages_that_the_target_needs_are_kept():
    text = """FROM --platform=$BUILDPLATFORM a AS Base
        FROM b AS other
        RUN --mount=type=ssh true
        FROM c
        FROM base AS last
        COPY --from=2 a b
        COPY --from=d:1 a b
    """
    needs = {n: list(stage.needs().values()) for n, stage in recipe(text).stages.items()}
    assert needs == {0: ["a"], 2: ["c"], 3: [0, 2, "d:1"]}
    assert list(recipe(text, "BASE").stages) == [0]
    with pytest.raises(SandboxError, match="Dockerfile:3: RUN --mount"):
        recipe(text, "other")
    with pytest.raises(SandboxError, match="no stage lats; choose from base, other, last"):
        recipe(text, "lats")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("RUNN x", "RUNN is not an instruction"),
        ("\x1b[2J", r"\x1b[2J is not"),
        ("ONBUILD RUN x", "ONBUILD is not supported"),
        ("RUN --network=none x", "--network is not supported"),
        ("RUN", "nothing after it"),
        ("RUN []", "no program"),
        ('RUN ["a", 1]', "only strings"),
        ('CMD ["\\u0000"]', "without NUL"),
        ("RUN <<EOF\nx\n EOF", "never ends"),
        ("ADD https://example.com/$A /", "URL"),
        ("ADD git@example.com:a.git /", "URL"),
        ("COPY --parents a b", "--parents is not supported"),
        ("COPY --chown a b c", "--chown has no value"),
        ("COPY --link --link a b", "twice"),
        ("COPY --chmod=888 a b", "--chmod=888"),
        ("COPY --from=$A a b", "without variables"),
        ("COPY --from=0 a b", "not an earlier stage"),
        ("COPY --from=later a b\nFROM b AS later\nCOPY --from=0 a b", "not an earlier stage"),
        ("COPY a", "destination"),
        ("COPY a[ b", "[ too many"),
        ("ENV A", "NAME=VALUE"),
        ("ENV A=$B c", "NAME=VALUE"),
        ('ENV A="$B', 'closing " is missing'),
        ("ENV A=${B^^}", "not a substitution"),
        ("ENV A=" + "${B:-" * 40, "nested"),
        ("SHELL bash -c", "JSON form"),
        ("EXPOSE 70000", "not a port"),
        ("STOPSIGNAL SIGNONE", "not a signal"),
        ("HEALTHCHECK --interval=5 CMD x", "--interval=5"),
        ("FROM a b", "one image"),
        ("FROM $NONE", "is empty"),
        ("FROM --platform=linux/s390x a", "cannot build for linux/s390x"),
    ],
)
def test_a_mistake_is_found_with_its_line_before_any_image_is_needed(line, cause):
    with pytest.raises(SandboxError) as caught:
        recipe(f"FROM a\n\n{line}\n")
    message = str(caught.value)
    assert message.startswith("Dockerfile:3: ") and cause in message
    assert message.isprintable()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# nothing", "no FROM"),
        ("RUN x\nFROM a", "before any FROM"),
        ("# syntax=example.com/other\nFROM a", "syntax"),
        ("# escape=`\n# escape=`\nFROM a", "twice"),
        ("FROM a\n" + "#" * (1 << 20), "over 1 MiB"),
        ("FROM a\nRUN " + "a \\\n" * 70_000, "over 128 KiB"),
        ("FROM a\nRUN a <<" + " " * 130_000 + "b<\nRUNN", "RUNN is not"),
        ("FROM a\n" + f"WORKDIR {'a' * 99}\n" * 50, "over 4095 characters"),
        ("FROM a\n" + "USER a\n" * 1000, "over 1000 instructions"),
        ("FROM a\nENV A=ab\n" + "ENV A=$A$A\n" * 30, "over 1 MiB"),
        ("FROM a\nENV A=ab\n" + "ENV A=$A$A\n" * 17 + "USER $A\n" * 300, "over 64 MiB"),
        ("FROM a\nENV A=ab\n" + "ENV A=$A$A\n" * 12 + "USER ${A//?/$A}", "over 1 MiB"),
        ("FROM a\nARG " + " ".join(f"A{n}=" for n in range(5000)), "over 4096 variables"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_past_a_bound_is_refused(text, cause):
    with pytest.raises(SandboxError, match=cause):
        evaluated(text)


_PIECES = "FROM RUN COPY ENV ARG EXPOSE HEALTHCHECK CMD VOLUME AS a 0 = $ ${ } :- # / * [ ] <<"
_SIGNS = [*_PIECES.split(), *" \n\\'\"", " ", "\n", "--", "--from=", "\nCOPY ", "\nENV ", "\na\n"]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(_SIGNS), max_size=14))
def test_any_text_is_read_or_refused_in_one_line(pieces):
    try:
        evaluated("FROM a\n" + "".join(pieces))
    except SandboxError as error:
        assert str(error).isprintable()


@pytest.mark.parametrize("change", ["0750", "+x", "u=rwX,go=rX", "g=u,o-r", "a=,u+rs", "ug+w-r"])
def test_a_mode_changes_as_with_chmod(tmp_path, change):
    (tmp_path / "file").touch(0o644)
    for path in (tmp_path / "file", tmp_path):
        expected = modes.changed(path.stat().st_mode, modes.checked(change))
        subprocess.run(["chmod", change, path], check=True, umask=0)
        assert path.stat().st_mode == expected
    tmp_path.chmod(0o700)


@pytest.mark.parametrize("machine", ["amd64", "amd64/v1", "x86_64", "x86-64"])
def test_a_platform_may_be_spelled_as_in_an_image(machine):
    assert recipe(f"FROM --platform=linux/{machine} a").stages[0].base == "a"
