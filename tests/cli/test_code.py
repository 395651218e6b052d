import pytest
from harness import assert_refused

CODE = """
def main(a):
    print("out")
    open("artifacts/a.json", "w").write("{}")
    return a + 1
"""


def test_output_value_and_artifacts(sfw):
    sfw.write("a.py", CODE)
    done = sfw("code", "a.py", "--args", '{"a": 1}', "--artifacts", "out")
    assert (done.returncode, done.stdout, done.stderr) == (0, "out\n2\n", "")
    assert (sfw.project / "out/a.json").read_text() == "{}"
    result = sfw.json("code", "-", "--json", '--args={"a": 2}', input=CODE)
    assert (result["value"], result["has_value"], result["stdout"]) == (3, True, "out\n")
    artifact = {"name": "a.json", "mime_type": "application/json", "size": 2, "content_b64": "e30="}
    assert result["artifacts"] == [artifact]
    refused = sfw("code", "a.py", '--args={"a": 1}', "--artifact-types=png")
    assert (refused.returncode, refused.stdout) == (125, "out\n2\n")
    assert "a.json" in refused.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_language_comes_from_the_extension(own_sfw, encoding):
    own_sfw.write("a.JS", "function main(a) {\r\n return a[0] }\r\n".encode(encoding))
    own_sfw.write("a.py", "def main():\r\n return 'é'\r\n".encode(encoding))
    assert own_sfw("code", "a.JS", "--args=[7]").stdout == "7\n"
    assert own_sfw.json("code", "a.py") == "é"


def test_the_interpreter_can_be_chosen(own_sfw):
    code = "import pandas\ndef main(): return 1"
    assert own_sfw("code", "-", "--interpreter", own_sfw.python, input=code).stdout == "1\n"


@pytest.mark.parametrize(
    ("args", "word"),
    [(["a.rb"], "--lang"), (["b.py"], "b.py"), (["a.py", "--args={a}"], "--args")]
    + [(["a.py", "--args=[]"], "object"), (["a.py", "--lang=perl"], "perl")],
)
def test_bad_input(own_sfw, args, word):
    own_sfw.write("a.py", "print(1)")
    assert_refused(own_sfw("code", *args), word)


@pytest.mark.parametrize(
    ("name", "source", "cause"),
    [
        ("a.js", b"console.log('Zo\xeb')", "UTF-8 at byte 16"),
        ("a.js", b"# coding: latin-1\n\xeb", "UTF-8"),
        ("a.py", b"# coding: utf-8\nprint('Zo\xeb')", "UTF-8"),
        ("a.py", "print('\ud800')".encode("utf-16", "surrogatepass"), "UTF-16"),
        ("a.py", "print(1)".encode("utf-16-le"), "BOM"),
    ],
)
def test_source_that_is_not_text_is_refused(own_sfw, name, source, cause):
    own_sfw.write(name, source)
    assert_refused(own_sfw("code", name), name, cause)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_large_source_is_refused_not_cut(own_sfw, encoding):
    own_sfw.write("a.py", ("print(1)\n" + "#" * (16 << 20)).encode(encoding))
    assert_refused(own_sfw("code", "a.py"), "a.py", "16 MiB")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_a_coding_line_counts_unless_there_is_a_bom(own_sfw, encoding):
    own_sfw.write("a.py", "#!/bin/x\n# coding: cp1252\ndef main(): return '€'".encode(encoding))
    assert own_sfw.json("code", "a.py") == "€"


def test_an_artifact_that_is_left_out_is_named_even_when_quiet(own_sfw):
    code = "import os; os.mkdir('artifacts/.git'); open('artifacts/.git/a.json', 'w')"
    done = own_sfw("code", "-q", "--artifacts", "out", "-", input=code)
    assert "left out .git" in done.stderr
