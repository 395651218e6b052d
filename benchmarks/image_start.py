"""Starting from a stored image, beside starting from the host's system.

Usage: python benchmarks/image_start.py LAYOUT [ROUNDS]

LAYOUT is what `image import` takes. Its image must have `true`.
"""

import os
import sys

from common import RUNSC, SFW, call, command, medians, scratch_project, show


def main() -> None:
    layout, rounds = os.path.abspath(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 25
    with scratch_project() as project:
        os.environ["SFW_SANDBOX_RUNSC"] = RUNSC[0]
        call(SFW, "image", "import", layout, "bench")
        for flags in ([], ["--cow"]):
            print(" ".join(["run", *flags, "-- true"]))
            run = [SFW, "run", *flags]
            cases = {
                "the host's system": command(*run, "true"),
                "--image": command(*run, "--image=bench", "true"),
                "--image, as another user": command(*run, "--image=bench", "--user=1000", "true"),
            }
            show(medians(cases, rounds))
        print("image build, with nothing changed, and no runsc to boot")
        (project / "Dockerfile").write_text("FROM bench\nRUN true\nCOPY . /app\nRUN true\n")
        build = [SFW, "image", "build", "-q", "-t", "built"]
        without_runsc = os.environ | {"SFW_SANDBOX_RUNSC": "/nonexistent"}
        cases = {"--no-cache": command(*build, "--no-cache", ".")}
        show(medians(cases | {"cached": command(*build, ".", env=without_runsc)}, rounds // 5))


if __name__ == "__main__":
    main()
