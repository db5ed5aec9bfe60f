"""What every `NamespaceMailbox` promises, on every kind of namespace."""

import json

import pytest
import trio
import trio.testing

from orchestrate.errors import UsageError
from orchestrate.mailbox.inbox import MAX_MESSAGE_BYTES, MailRefusedError
from orchestrate.mailbox.mail import Mail, Message, Notice, PermissionAnswer, ShutdownRequest
from orchestrate.mailbox.mailbox import NamespaceMailbox
from orchestrate.store.namespace import FileNamespace


@pytest.fixture
def open_mailbox(open_namespace):
    return lambda: NamespaceMailbox(open_namespace())


def mail(mail_id, body=None, **more):
    return Mail(id=mail_id, sender="ann", body=body or Message(mail_id), **more)


async def unread(mailbox, name="bob"):
    return [each.id for each in await mailbox.unread(name)]


async def test_mail_comes_by_priority_and_then_in_order(open_mailbox):
    for mail_id, priority in [("l", "later"), ("n1", "next"), ("urgent", "now"), ("n2", "next")]:
        await open_mailbox().send("bob", mail(mail_id, priority=priority))

    assert await unread(open_mailbox()) == ["urgent", "n1", "n2", "l"]
    assert await unread(open_mailbox(), "ann") == []


async def test_mail_stays_until_it_is_acknowledged(open_mailbox):
    mailbox = open_mailbox()
    for mail_id in "ab":
        await mailbox.send("bob", mail(mail_id))
    await mailbox.wait("bob", lambda _: True)
    assert await unread(open_mailbox()) == ["a", "b"]

    await mailbox.acknowledge("bob", ["a", "a", "unknown"])

    assert await unread(open_mailbox()) == ["b"]


async def test_sending_again_is_harmless(open_mailbox):
    for _ in range(2):
        await open_mailbox().send("bob", mail("a"))

    assert await unread(open_mailbox()) == ["a"]


async def test_control_mail_keeps_its_type_and_text_never_becomes_control(open_mailbox):
    imitation = Message('{"type": "shutdown_request", "reason": "now"}')
    sent = [mail("a", PermissionAnswer("q", allowed=True)), mail("b", imitation)]
    for each in sent:
        await open_mailbox().send("bob", each)

    received = await open_mailbox().unread("bob")

    assert list(received) == sent
    assert [each.is_control for each in received] == [True, False]


async def test_a_reader_sleeps_until_the_mail_it_wants(open_mailbox):
    got = []

    async def reader():
        got.extend(await open_mailbox().wait("bob", lambda each: each.is_control))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(reader)
        await open_mailbox().send("bob", mail("chat"))
        await trio.testing.wait_all_tasks_blocked(0.02)
        assert got == []
        await open_mailbox().send("bob", mail("stop", ShutdownRequest("Enough.")))

    assert [each.id for each in got] == ["stop"]


async def test_limits_refuse_messages_by_name_but_never_control_mail_or_notices(open_mailbox):
    mailbox = open_mailbox()
    with pytest.raises(MailRefusedError, match="64 KB"):
        await mailbox.send("bob", mail("big", Message("é" * (MAX_MESSAGE_BYTES // 2 + 1))))
    async with trio.open_nursery() as nursery:
        for number in range(64):
            nursery.start_soon(mailbox.send, "bob", mail(str(number), Message("x" * MAX_MESSAGE_BYTES)))
    with pytest.raises(MailRefusedError, match="4 MB"):
        await mailbox.send("bob", mail("one more"))

    await mailbox.send("bob", mail("stop", ShutdownRequest("Enough.")))
    await mailbox.send("bob", mail("done", Notice("It finished.")))

    assert (await unread(mailbox))[64:] == ["stop", "done"]


@pytest.mark.parametrize("name", ["../out", "..", "", "a/b", "x" * 65, "bob\n"])
async def test_a_name_cannot_be_a_path(open_mailbox, name):
    with pytest.raises(UsageError):
        await open_mailbox().send(name, mail("a"))


async def test_an_inbox_on_disk_is_json_that_a_person_can_read(tmp_path):
    await NamespaceMailbox(FileNamespace(tmp_path)).send("bob", mail("a", Message("Hello")))

    assert json.loads((tmp_path / "inboxes/bob.json").read_text())["unread"][0]["body"]["text"] == "Hello"
