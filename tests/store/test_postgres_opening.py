"""URLs, first connections and schema versions."""

import re
import shutil
import socket
import subprocess
import sys
import traceback

import pytest
import trio

from orchestrate.errors import UsageError
from orchestrate.store.postgres.address import Address
from orchestrate.store.postgres.database import Database
from orchestrate.store.postgres.schema import migrations
from tests.support.namespaces import Count, namespace_at
from tests.support.postgres import PASSWORD, USER, Postgres
from tests.support.scripts import PATIENCE


async def refusal(url):
    with pytest.raises(UsageError) as caught:
        await Database.at(url).open()
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_an_address_is_shown_without_its_secrets():
    for url, shown in {
        " POSTGRES://ann:s3cret@db.example:5433/runs\r\n": "postgresql://ann@db.example:5433/runs",
        "postgresql://ann:s3cret%40:#=@[::1]:1,b.example/runs": "postgresql://ann@[::1]:1,b.example/runs",
        "postgresql:///runs?password=s3cret&host=/run/db&sslpassword=s3cret": "postgresql:///runs?host=/run/db",
        "postgresql://ann%40corp:s3cret@%2Frun%2Fa%3Ab%3Ac/runs": "postgresql://ann%40corp@%2Frun%2Fa%3Ab%3Ac/runs",
        "postgresql://ann:s3cret@/runs?host=::1&user=ann%40corp": "postgresql://ann@/runs?host=::1&user=ann%40corp",
    }.items():
        address = Address.parse(url)
        assert str(address) == shown
        assert "s3cret" not in repr(Database(address))


def test_a_malformed_url_is_never_quoted():
    for url in (
        "host=db.example password=s3cret",
        "mysql://ann:s3cret@db.example/runs",
        "postgresql://ann:x@s3cret@db.example/runs",
        "postgresql://ann:1/s3cret@db.example/runs",
        "postgresql://ann:s3cret/runs",
        "postgresql://ann:s3cret%zz@db.example/runs",
        "postgresql://db.example/runs&password=s3cret",
        "postgresql://db.example/runs?user=ann;password=s3cret",
        "postgresql://db.example?password=x@s3cret",
        "postgresql://db.example/runs?password=x&s3cret",
        "postgresql://db.example/runs?user=ann:s3cret",
        "postgresql://db.example/runs?port=1&user=ann%3as3cret",
        "postgresql://ann;s3cret@db.example/runs",
        "postgresql://ann%3Bs3cret@db.example/runs",
        "postgresql://ann%3As3cret%2Fx@db.example/runs",
        "postgresql://ann%3As3cret%40db.example/runs",
        "postgresql://ann%20password%3Ds3cret@db.example/runs",
        "postgresql://db.example/runs%3Fpassword%3Ds3cret",
        "postgresql:///?dbname=postgresql://ann:s3cret%40db.example/runs",
    ):
        with pytest.raises(UsageError, match="Write it as") as caught:
            Address.parse(url)
        assert "s3cret" not in str(caught.value)


async def test_a_database_that_cannot_be_used_is_refused_with_the_cause_and_the_fix(postgres, store_url):
    assert "Check the user and the password" in await refusal(store_url.replace(PASSWORD, f"{PASSWORD}-wrong"))
    assert '"absent" does not exist. Create it' in await refusal(postgres.url_of("absent"))
    assert "the right to create a schema" in await refusal(postgres.url_of("postgres"))
    assert "what follows its `?`" in await refusal(f"{store_url}?colour={PASSWORD}")
    assert "Turn on `ssl`" in await refusal(f"{store_url}?sslmode=require")
    for option in ("sslmode=verfy", "connect_timeout=soon", "port=99999"):
        assert "Correct that in the URL" in await refusal(f"{store_url}?{option}")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = store_url.replace(f":{postgres.port}/", f":{deaf.getsockname()[1]}/")
        assert f"Cannot reach the database {Address.parse(url)}: Connection refused. Check" in await refusal(url)
    postgres.sql("INSERT INTO orchestrate.migrations VALUES (999)", url=store_url)
    assert "version 999 of the schema" in (newer := await refusal(store_url))
    assert "upgrade orchestrate" in newer


def self_signed(folder, name):
    key, certificate = folder / f"{name}.key", folder / f"{name}.crt"
    kind = ["-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
    subprocess.run(["openssl", "req", *kind, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    shutil.chown(key, folder.stat().st_uid)
    return certificate


@pytest.mark.slow
async def test_over_tls_large_values_and_doorbells_pass_and_a_wrong_certificate_is_no_outage():
    with Postgres() as server:
        right, wrong = (self_signed(server.folder / "data", name) for name in ("server", "other"))
        server.sql("ALTER SYSTEM SET ssl = on")
        server.restart()
        url = f"{server.url}?host=localhost&hostaddr={server.host}&sslmode=verify-full&sslrootcert="

        for unsafe in (f"{url}{wrong}", f"{url}{right}".replace("localhost", "db.example"), url):
            assert re.match(r"Cannot use the database .*certificate.* sslrootcert", await refusal(unsafe))

        document, large = namespace_at(f"{url}{right}").document("count", Count()), Count(1, "x" * 3_000_000)
        with trio.fail_after(PATIENCE):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(namespace_at(f"{url}{right}").document("count", Count()).until, large.__eq__)
                await document.update(lambda _: large)


async def test_without_the_extra_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.delitem(sys.modules, "orchestrate.store.postgres.connection", raising=False)
    monkeypatch.setitem(sys.modules, "psycopg", None)

    with pytest.raises(UsageError, match=r"pip install .*\[postgres]"):
        await Database.at("postgresql://127.0.0.1:9/runs").open()


@pytest.mark.parametrize("is_prepared", [False, True])
async def test_processes_that_start_at_once_make_one_schema_whatever_the_encoding(postgres, is_prepared):
    url = postgres.new_database("ENCODING LATIN1 TEMPLATE template0")
    if is_prepared:  # By an administrator, who grants nothing else.
        owner = f"ALTER DATABASE {url.rpartition('/')[2]} OWNER TO admin"
        postgres.sql(owner, f"CREATE SCHEMA orchestrate AUTHORIZATION {USER}", url=url)
    async with trio.open_nursery() as nursery:
        for process in "abcd":
            nursery.start_soon(namespace_at(url, process).database.open)

    await namespace_at(url, "a").document("count", Count()).update(lambda _: Count(1, "🙂\0"))

    assert await namespace_at(url, "b").document("count", Count()).read() == Count(1, "🙂\0")
    assert postgres.sql("SELECT count(*) FROM orchestrate.migrations", url=url) == [(len(migrations()),)]
    assert postgres.sql("SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace", url=url) == []
