import pytest

import sfw_sandbox as sfw


def test_a_string_that_exec_would_refuse_is_named(project):
    most = "x" * (128 * 1024 - 1)
    with sfw.Sandbox() as box:
        assert box.run(["true", *[most] * 15], env={"BIG": most[4:]}).ok
        for argv, env, named in [
            (["true"], {"BIG": most[3:]}, "variable BIG"),
            (["true", "a", most + "x"], {}, "argument 2"),
            (["true", *[most] * 16], {}, "arguments are over 2 MiB"),
            (["true"], {f"V{n}": most[4:] for n in range(17)}, "variable V10"),
        ]:
            with pytest.raises(sfw.SandboxError, match=named):
                box.run(argv, env=env)
        assert box.run(["true"]).ok
