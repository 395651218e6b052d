import pytest

import sfw_sandbox as sfw


@pytest.mark.parametrize("lang", ["python", "node"])
@pytest.mark.parametrize("code", [b"'Zo\xeb'", "'Zo\udceb'"])
def test_code_that_is_not_text_is_refused(project, lang, code):
    with pytest.raises(sfw.SandboxError, match="UTF-8"):
        sfw.run_code(code, lang=lang)


def test_a_coding_line_does_not_garble_a_str(project):
    code = "# -*- coding: latin-1 -*-\ndef main(): return 'Zoë'"
    for form in (code, code.encode("latin-1"), code.encode("utf-16")):
        assert sfw.run_code(form).value == "Zoë"
