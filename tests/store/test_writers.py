def test_a_second_writer_gets_a_notice(own_sfw):
    start = ["run", "-d", "--id=first", "--rw=sub", "sleep", "99"]
    assert own_sfw(*start).stderr == own_sfw(*start).stderr == ""
    notice = f"another sandbox can write {own_sfw.project}/sub too"
    assert notice in own_sfw.report("--rw=.", "true")["hints"][0]
    assert notice in own_sfw("run", "-d", "--rw=sub", "true").stderr
    assert own_sfw("run", "--rw=subtle", "true").stderr == ""
    own_sfw("rm", "--force", "first")
    assert own_sfw("run", "--rw=.", "true").stderr == ""
