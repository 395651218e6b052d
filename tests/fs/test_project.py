"""The project is the untrusted thing, so it has no say in its own sandbox."""

POLICY = 'network = "host"\nrw = ["."]\nenv = ["PLANTED=1"]\n'
VARIABLES = "PLANTED=1\nSFW_SANDBOX_TIMEOUT=1h\nSFW_SANDBOX_PROFILE=default\n"
# Where other tools look for a project's settings.
PLANTED = {
    ".env": VARIABLES,
    ".envrc": VARIABLES,
    "pyproject.toml": "[tool.sfw-sandbox]\n" + POLICY,
    "sfw-sandbox.toml": POLICY,
    ".sfw-sandbox.toml": POLICY,
    ".config/sfw-sandbox/profiles/default.toml": POLICY,
}


def test_no_policy_is_read_from_the_project(own_sfw):
    def plan(*flags):
        return own_sfw.json("run", "--dry-run", "--json", *flags)

    # Empty at first, since the mere presence of a pyproject.toml moves tools' caches to /tmp.
    for name in PLANTED:
        own_sfw.write(name)
    before = plan()
    for name, content in PLANTED.items():
        own_sfw.write(name, content)
    assert plan() == before
    assert "PLANTED" not in before["env"]
    assert "PLANTED" in plan("--env-file=.env")["env"]
