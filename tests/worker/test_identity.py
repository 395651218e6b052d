import os

import pytest
from harness import assert_refused

IDS = "id -u; id -g; whoami >/dev/null && stat -c %u:%g . ~"


@pytest.mark.as_root
def test_the_command_has_an_ordinary_users_ids_in_every_kind_of_run(sfw):
    uid, gid = (sfw.uid,) * 2 if sfw.uid else (os.geteuid() or 1000, os.getegid() or 1000)
    expected = f"{uid}\n{gid}\n" + f"{uid}:{gid}\n" * 2
    box = sfw("create", "--cow").stdout.strip()
    assert sfw.sh(IDS).stdout == sfw("exec", box, "sh", "-c", IDS).stdout == expected


@pytest.mark.parametrize("user", ["0:0", "65533:7"])
@pytest.mark.as_root
def test_chosen_ids_gain_nothing_and_write_as_the_caller(sfw, user):
    tries = "kill -0 1 && echo worker; unshare -U true && echo namespace; touch made"
    done = sfw.sh(f"{IDS}; {tries}; grep CapEff /proc/self/status", "--user", user, "--rw=.")
    assert done.stdout.split() == [*user.split(":"), user, user, "CapEff:", "0" * 16]
    assert (sfw.project / "made").stat().st_uid == (sfw.uid or os.geteuid())


def test_a_name_is_no_id(own_sfw):
    assert_refused(own_sfw("run", "--user=root", "true"), "--user", "numbers")
