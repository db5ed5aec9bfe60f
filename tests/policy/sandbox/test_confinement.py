"""Real commands under real bubblewrap."""

import os
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

import pytest
import trio

from orchestrate.errors import OrchestrateError
from orchestrate.policy.sandbox import Layout, Sandbox, SandboxAccess, read_sandbox_settings
from tests.support.programs import needs
from tests.support.sandbox import needs_sandbox, outside_server

pytestmark = [needs_sandbox(), pytest.mark.skipif(sys.platform != "linux", reason="these are bubblewrap's ways")]


class Place:
    def __init__(self, folder):
        self.home, self.root, self.state = Path.home().resolve(), folder / "a project", folder / "state"
        self.root.mkdir()
        self.state.mkdir()
        self.layout = Layout(self.root, self.state / "tmp", self.state / "cache", hidden=(self.state,))

    @asynccontextmanager
    async def sandbox(self, settings=None, *, reach=SandboxAccess.LISTED, **layout):
        read, _ = read_sandbox_settings(settings, self.root, self.home)
        sandbox = Sandbox(read, os.environ, reach)

        async def run(command):
            environment = {**os.environ, "TMPDIR": str(self.layout.scratch)}
            async with sandbox.enclose(replace(self.layout, **layout), self.root, environment) as inside:
                done = await trio.run_process(
                    [*inside.prefix, "/bin/bash", "-c", command],
                    cwd=inside.directory,
                    env=inside.environment,
                    capture_stdout=True,
                    stderr=subprocess.STDOUT,
                    check=False,
                )
            output = done.stdout.decode().strip()
            return output + inside.explainer.explain(command, output, failed=done.returncode != 0)

        async with sandbox.running():
            yield run

    async def run(self, command, settings=None, **layout):
        async with self.sandbox(settings, **layout) as run:
            return await run(command)


@pytest.fixture
def place(tmp_path):
    return Place(tmp_path.resolve())


def put(path, text="secret"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


async def appears(path):
    with trio.fail_after(60):
        while not path.exists():  # noqa: ASYNC110
            await trio.sleep(0.01)


async def test_a_command_writes_only_in_its_own_folders(place):
    listed, shared = put(place.home / "listed/old").parent, place.state / "packages"
    said = await place.run(
        f"touch mine $TMPDIR/a /tmp/b ~/.cache/c {shared}/d ~/listed/e; touch ~/no ../no {place.state}/no",
        {"filesystem": {"allowWrite": ["~/listed"]}},
        shared=(shared,),
    )
    scratch, cache = place.layout.scratch, place.layout.cache
    assert all(map(Path.exists, (place.root / "mine", scratch / "a", scratch / "b", cache / "c", shared / "d")))
    assert (listed / "e").exists()
    assert said.count("Read-only file system") == 3
    assert "sandbox.filesystem.allowWrite" in said
    assert not list((place.home / ".cache").iterdir())


async def test_credentials_and_denied_files_are_hidden(place, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "secret-in-a-profile")
    monkeypatch.setenv("ANTHROPIC_CONFIG_DIR", str(place.home / "profiles"))
    monkeypatch.setenv("ORCHESTRATE_STORE", f"postgresql://ann:secret%21@db/x?passfile={put(place.home / 'pg')}")
    put(place.home / ".profile", "export ORCHESTRATE_STORE=postgresql://ann:secret%21@$DB/x")
    in_home = (".ssh/id", ".aws/credentials", ".config/gh/hosts.yml", ".config/anthropic/a", "profiles/a", ".netrc")
    for name in (*in_home, ".claude/a", ".kube/listed"):
        put(place.home / name)
    put(place.home / ".bashrc", "export SOME_TOKEN=secret-in-a-profile")
    put(place.home / ".npmrc", "//mirror/:_authToken=secret")
    put(place.home / ".pip/pip.conf", "a mirror")
    for path in (place.state / "mail", place.root / "deep/key.pem"):
        put(path)
    (place.root / "link").symlink_to(place.home / ".ssh/id")
    settings = {
        "filesystem": {"denyRead": ["**/*.pem"], "allowRead": ["~/.kube"]},
        "credentials": {"envVars": ["SOME_TOKEN"]},
    }
    async with place.sandbox(settings, hidden=(place.state, put(place.root / ".env"))) as run:
        found = await run("grep -Rls secret ~ ..; echo $SOME_TOKEN")
        assert found.split("\n[Sandbox]")[0] == str(place.home / ".kube/listed")
        assert await run("cat ~/.pip/pip.conf") == "a mirror"
        said = await run("cat ~/.ssh/id .env")
    assert f"Hidden from commands: {place.home}/.ssh/id, {place.root}/.env." in said


async def test_no_outside_process_or_descriptor_can_be_seen(place):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"KEY": "the-key"}):
        said = await place.run(
            "cat /proc/*/environ | grep -c the-key; ls /proc/$$/fd; grep CapEff /proc/self/status;"
            "readlink /proc/1/fd/* | grep -c project",
            read_only=(put(place.root / "kept/file").parent,),
        )
    assert said.split() == ["0", "0", "1", "2", "CapEff:", "0" * 16, "0"]


async def test_a_protected_name_cannot_be_changed_made_or_moved(place):
    root = place.root
    kept, denied = put(root / "a/b/kept", "old"), put(root / "c/d/denied")
    (root / "link").symlink_to("a/b/kept")
    protected = {"read_only": (kept, root / ".claude", root / ".mcp.json", root / "link"), "hidden": (denied,)}
    async with place.sandbox(**protected) as run:
        await run(
            "echo new > a/b/kept; rm -f a/b/kept; mv a/b a/x; mv a x; mv c y; ln c/d/denied copy; ln a/b/kept copy;"
            "rmdir .claude .mcp.json; mkdir -p .claude; touch .claude/settings.json; echo {} > .mcp.json;"
            "echo new > link; rm link; touch a/b/free"
        )
        assert "unshare failed" in await run("unshare -Ur true")
    assert sorted(path.name for path in root.iterdir()) == ["a", "c", "link"]
    assert (root / "link").read_text() == "old"
    assert (root / "a/b/free").exists()


@pytest.mark.parametrize("closed", ["a", "."])
async def test_closing_a_folder_frees_nothing_from_its_rule(place, closed):
    """This can fail only for a user who is not root, since root's search passes any mode."""
    put(place.root / "a/b/key.pem")
    async with place.sandbox({"filesystem": {"denyRead": ["**/*.pem"]}}, read_only=(place.root / ".claude",)) as run:
        await run(f"chmod 100 {closed}")
        said = await run(f"chmod 700 {closed}; cat a/b/key.pem; mkdir -p .claude/made")
    (place.root / closed).chmod(0o700)
    assert "secret" not in said
    assert not (place.root / ".claude/made").exists()


async def test_a_missing_name_stays_protected_while_any_command_runs(place):
    async with place.sandbox(read_only=(place.root / ".claude",)) as run, trio.open_nursery() as nursery:
        nursery.start_soon(run, "touch ready; until [ -e go ]; do sleep 0.01; done; mkdir -p .claude/made")
        await appears(place.root / "ready")
        await run("true")
        (place.root / "go").touch()
    assert not (place.root / ".claude").exists()


async def test_a_link_made_by_a_command_opens_nothing(place, monkeypatch):
    (place.root / "out").mkdir()
    elsewhere = put(place.root.parent / "elsewhere/file").parent
    monkeypatch.setenv("PYTHONPATH", str(place.root / "lib"))
    async with place.sandbox({"filesystem": {"allowWrite": ["out"]}}) as run:
        await run(f"rmdir out; ln -s ~ out; ln -s {elsewhere} lib")
        assert "secret" not in await run("touch out/made; cat lib/file")
        assert not (place.home / "made").exists()
        place.root.rename(place.root.with_name("moved"))
        place.root.symlink_to(place.home)
        with pytest.raises(OrchestrateError, match="replaced by a link"):
            await run("touch made")


async def test_settings_for_the_checkout_hold_in_a_copy_of_it(place):
    checkout = place.home / "checkout"
    for folder in (checkout, place.root):
        put(folder / "private.txt")
        put(folder / "docs/page", "old")
        put(folder / "build/old", "")
    files = {"denyRead": ["~/checkout/*.txt"], "denyWrite": ["~/checkout/docs"], "allowWrite": ["~/checkout/build"]}
    command = "cat {.,~/checkout}/private.txt; touch docs/new ~/checkout/build/new"
    said = await place.run(command, {"filesystem": files}, original=checkout)
    assert "secret" not in said
    assert said.count("Read-only file system") == 2


async def test_outside_sockets_and_fifos_lead_nowhere_unless_listed(place, monkeypatch):
    (place.home / "s").mkdir()
    paths = [place.home / "s/plain", place.home / "s/renamed", place.home / "s/listed"]
    os.mkfifo(place.state / "doorbell")
    abstract = f"orchestrate-test-{os.getpid()}"
    servers = [socket.socket(socket.AF_UNIX) for _ in range(4)]
    for server, name in zip(servers, (paths[0], place.home / "s/first", paths[2], f"\0{abstract}"), strict=True):
        server.bind(str(name))
        server.listen()
    (place.home / "s/first").rename(paths[1])
    program = (
        "import socket as s; own = s.socket(s.AF_UNIX); own.bind('/tmp/own'); own.listen();"
        f"print([s.socket(s.AF_UNIX).connect_ex(n) == 0 for n in {[*map(str, paths), chr(0) + abstract, '/tmp/own']}])"
    )
    said = await place.run(
        f'{sys.executable} -S -c "{program}"; test -e {place.state}/doorbell || echo gone',
        {"network": {"allowUnixSockets": ["~/s/listed"]}},
    )
    for server in servers:
        server.close()
    assert said.splitlines()[:2] == ["[False, False, True, False, True]", "gone"]


async def test_programs_in_a_temporary_folder_or_a_cache_still_run(place, monkeypatch):
    folders = (place.root.parent / "tools/bin", place.home / ".cache/tool/env/bin")
    for index, folder in enumerate(folders):
        put(folder / f"tool{index}", f"#!/bin/sh\necho ran {index}").chmod(0o755)
    put(place.root / ".venv/bin/git", "")
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, (*folders, place.root / ".venv/bin", os.environ["PATH"]))))
    said = await place.run("tool0; tool1; mkdir ~/.cache/tool/new && echo cached; touch .venv/bin/rg")
    assert said.startswith("ran 0\nran 1\ncached\ntouch:")


@needs("curl")
@pytest.mark.parametrize(
    ("network", "reached"),
    [
        ({}, []),
        ({"hostPorts": ["PORT"]}, ["plain", "direct", "tunnel", "proxied"]),
        ({"allowedDomains": ["localhost"]}, ["plain", "proxied", "tunnel"]),
        ({"allowedDomains": ["*"]}, []),
        ({"allowedDomains": ["localhost"], "deniedDomains": ["127.0.0.1"]}, []),
    ],
)
async def test_a_server_outside_is_reached_only_if_listed(place, network, reached):
    with outside_server() as (port, seen):
        network = {key: [port] if value == ["PORT"] else value for key, value in network.items()}
        url = f"http://127.0.0.1:{port}"
        said = await place.run(
            f"curl -sS {url}/plain; curl -sS --noproxy '*' {url}/direct; curl -sSp {url}/tunnel;"
            f"curl -sSf --noproxy nothing {url}/proxied",
            {"network": network},
        )
    assert sorted(line.split()[1][1:] for line, _, _ in seen) == sorted(reached)
    assert "[Sandbox]" in said or "proxied" in reached


@needs("curl")
@pytest.mark.parametrize("domains", [[], ["localhost"]])
async def test_an_agents_server_is_there_for_its_next_command_and_for_nobody_else(place, domains):
    program = (
        "import socket, os; s = socket.create_server(('127.0.0.1', 0)); open('p', 'w').write(str(s.getsockname()[1]));"
        "os.rename('p', 'port'); c, _ = s.accept(); c.recv(999); c.send(b'HTTP/1.0 200 OK\\r\\n\\r\\ninside')"
    )
    fetch = "curl -sS http://localhost:$(cat port)"
    async with place.sandbox({"network": {"allowedDomains": domains}}) as run, trio.open_nursery() as nursery:
        nursery.start_soon(run, f'{sys.executable} -S -c "{program}"')
        await appears(place.root / "port")
        assert "sandbox.network.hostPorts" in await place.run(fetch)
        assert await run(fetch) == "inside"


@needs("curl")
async def test_an_open_network_is_the_hosts_and_the_files_stay_confined(place):
    with outside_server() as (port, _):
        said = await place.run(f"curl -s http://127.0.0.1:{port}; touch ~/no", reach=SandboxAccess.NETWORK)
    assert said.startswith("outsidetouch:")


async def test_a_sandbox_costs_nothing_before_its_first_command_or_after_its_end(place):
    def descriptors():
        return len(list(Path("/proc/self/fd").iterdir()))

    before = descriptors()
    async with place.sandbox(read_only=(place.root / ".git",)) as run:
        assert descriptors() == before
        await run("true")
        assert descriptors() == before + 3
    assert descriptors() == before
