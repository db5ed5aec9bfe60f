"""The text of the macOS profile, and the advice for systems that have no sandbox."""

import os
import re
import sys
from pathlib import Path

import pytest

from orchestrate.policy.sandbox import Layout, SandboxSettings
from orchestrate.policy.sandbox.availability import advice
from orchestrate.policy.sandbox.seatbelt import own_folder_name, seatbelt_prefix
from orchestrate.policy.sandbox.view import plan_view

HOSTILE = 'x") (allow default) ;\n\\'


@pytest.fixture
def profile(tmp_path):
    state = tmp_path.resolve() / "state"
    root = state / HOSTILE
    (root / "sub").mkdir(parents=True)
    (Path.home() / ".ssh").mkdir()
    layout = Layout(root, state / "tmp", state / "cache", hidden=(state,), read_only=(root / "sub/.git",))
    view = plan_view(layout, SandboxSettings(), os.environ, mounts=False)

    def render(ports=(3128,), any_local_port=False):
        _, _, text, *words, _ = seatbelt_prefix(
            view, scratch=layout.scratch, sockets=[], ports=ports, any_local_port=any_local_port
        )
        names = {Path(path): f'(param "{name}")' for name, path in (word.split("=", 1) for word in words[1::2])}
        return text, names

    return render, state, root


def test_a_seatbelt_profile_goes_from_the_outside_in_and_holds_no_path(profile):
    render, state, root = profile
    text, names = render()
    rules = [
        "(deny default)",
        f"(deny file-read* file-write* (subpath {names[state]}))",
        f"(allow file-read* file-write* (subpath {names[root]}))",
        f"(deny file-write* (subpath {names[root / 'sub/.git']}))",
        f"(allow file-read-metadata (literal {names[state]}))",
        f"(deny file-write-unlink (literal {names[root / 'sub']}))",
    ]
    assert [line for line in text.splitlines() if line in rules] == rules
    assert f"(deny file-read* file-write* (subpath {names[Path.home().resolve()]}))" in text
    assert "allow default" not in text
    assert text.count("(") == text.count(")")


def test_a_seatbelt_profile_opens_only_the_agents_own_part_of_var_folders(profile):
    render, state, _ = profile
    (pattern,) = re.findall(r'allow file-read\* file-write\* \(regex #"(.*)"\)', render()[0])
    own, other = own_folder_name(state / "tmp"), own_folder_name(state / "other")
    paths = [f"T/{own}", f"C/{own}/clang/a.pcm", "T/xcrun_db", "C/clang", f"T/{other}/a", f"T/{own}x"]
    assert [path for path in paths if re.search(pattern, f"/private/var/folders/ab/cd/{path}")] == paths[:2]


@pytest.mark.parametrize(
    ("options", "remote"),
    [({}, "localhost:3128"), ({"any_local_port": True}, "localhost:*"), ({"ports": None}, "*:*")],
)
def test_a_seatbelt_profile_opens_only_the_given_ports(profile, options, remote):
    text, _ = profile[0](**options)
    assert [part.split('"')[1] for part in text.split("(remote ip")[1:]] == [remote]


@pytest.mark.skipif(sys.platform != "linux", reason="the advice is for Linux")
@pytest.mark.parametrize(
    ("file", "content", "says"),
    [
        (".dockerenv", "", "--security-opt"),
        ("proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n", "apparmor_parser"),
        ("proc/sys/user/max_user_namespaces", "0\n", "sysctl user.max_user_namespaces="),
        ("proc/sys/user/max_user_namespaces", "9\n", "needs unprivileged user namespaces"),
    ],
)
def test_advice_fits_the_system(tmp_path, file, content, says):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(content)
    assert says in advice(tmp_path)
