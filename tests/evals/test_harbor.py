"""Harbor's own command runs tasks on the provider."""

import json
import shutil

from frameworks import example, leftovers, offline, run_program, store_base
from harness import ROOT

COMPOSE = "environment/docker-compose.yaml"
REFUSED = {
    "sidecar": (COMPOSE, "services: {db: {image: base}}", "several services (main, 'db')"),
    "admin": (COMPOSE, "services: {main: {cap_add: [NET_ADMIN]}}", "NET_ADMIN needs more priv"),
    "trainer": ("task.toml", "[environment]\ngpus = 1", "trainer: it needs a GPU"),
}


def trials(sfw):
    return {
        path.parent.name.split("__")[0]: path.parent
        for path in sfw.project.glob("jobs/*/*/result.json")
    }


def test_three_tasks_get_their_rewards_beside_those_that_are_refused(own_sfw):
    store_base(own_sfw)
    shutil.copytree(ROOT / "tests/evals/tasks", own_sfw.project / "tasks")
    for name, (path, text, _) in REFUSED.items():
        shutil.copytree(own_sfw.project / "tasks/count-words", own_sfw.project / "tasks" / name)
        own_sfw.write(f"tasks/{name}/{path}", text)
    done = offline(own_sfw, *example("harbor run")[0].split())
    assert done.returncode == 0, done
    found = trials(own_sfw)
    results = {name: json.loads((at / "result.json").read_text()) for name, at in found.items()}
    for name, (*_, words) in REFUSED.items():
        refused = results.pop(name)
        assert words in refused["exception_info"]["exception_message"]
        assert words in done.stderr and refused["verifier_result"] is None
    assert not any(result["exception_info"] for result in results.values()), results
    rewards = {name: each["verifier_result"]["rewards"]["reward"] for name, each in results.items()}
    assert rewards == {"count-words": 1, "publish-page": 1, "sort-numbers": 0}
    assert (found["count-words"] / "agent/oracle.txt").read_text() == "counted as app\n"
    assert [path.read_text() for path in found["count-words"].rglob("count.txt")] == ["8\n"]
    assert (found["sort-numbers"] / "verifier/test-stdout.txt").read_text() == "10 100 9\n"
    assert leftovers(own_sfw) == []


def test_the_calls_of_an_agent(own_sfw):
    store_base(own_sfw)
    run_program(own_sfw, "harbor_calls.py")


def test_a_task_gets_nothing_of_the_hosts_by_asking(own_sfw):
    store_base(own_sfw)
    found = json.loads(run_program(own_sfw, "harbor_strangers.py", own_sfw.base / "cache"))
    assert {case: text.partition(":")[0] for case, text in found.items()} == {
        **{"link out": "refused", "link within": "data"},
        **{"localhost": "refused", "localhost as a mirror": "started"},
        **{"mount out": "refused", "mount within": "data"},
        **{"variable": "none", "declared variable": "made-up"},
    }
