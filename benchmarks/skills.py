"""What reading many skills adds to a start: python benchmarks/skills.py [COUNT]."""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import trio

from orchestrate.config.configuration import Configurator

SKILL = (
    "---\nname: skill-{0}\ndescription: Does job {0}. Use it for that, and no other.\nallowed-tools: Read, Grep\n---\n"
)


def seconds_to_configure(count: int) -> float:
    """Processor time, which other work on the machine changes little."""
    with tempfile.TemporaryDirectory() as home:
        for number in range(count):
            (folder := Path(home, ".claude", "skills", f"skill-{number}")).mkdir(parents=True)
            (folder / "SKILL.md").write_text(SKILL.format(number) + "A line of instructions.\n" * 200)
        (project := Path(home, "project")).mkdir()
        configurator = Configurator(project, {"HOME": home, "ORCHESTRATE_MANAGED_DIR": home})
        times = []
        for _ in range(5):
            began = time.process_time()
            configuration = trio.run(configurator.configure, {"sandbox": "off"}, {})
            times.append(time.process_time() - began)
        assert len(configuration.policy.extensions.skills) == count
        return median(times)


if __name__ == "__main__":
    for count in (0, int(sys.argv[1]) if sys.argv[1:] else 500):
        print(f"{count} skills: {seconds_to_configure(count) * 1000:.0f} ms")
