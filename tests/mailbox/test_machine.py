"""Any history of racing senders and dying readers shows each mail to the model exactly once."""

import re
from functools import partial
from itertools import count

import pytest
import trio
from hypothesis import strategies as st
from hypothesis.stateful import invariant, precondition, rule

from orchestrate.agents.agent import Agent
from orchestrate.agents.transcript import Record, Told
from orchestrate.mailbox.mail import Mail, Message
from orchestrate.mailbox.mailbox import NamespaceMailbox
from orchestrate.models.catalogue import Catalogue
from orchestrate.models.messages import Reply, Text, Usage
from orchestrate.policy.agent_paths import AgentPaths
from orchestrate.policy.gate import Gate
from orchestrate.policy.permissions import Permissions
from orchestrate.store.log import FileLog
from orchestrate.store.namespace import FileNamespace
from orchestrate.tools.toolbox import Toolbox
from orchestrate.tools.workspace import Workspace
from tests.support.machines import PROCESSES, Machine, a_process, at_once, break_the_file_lock

PRIORITIES = ["now", "next", "later"]
CATALOGUE = Catalogue.load({})
MODEL = "claude-sonnet-5-6"


class Killed(BaseException):
    pass


class Fuse:
    """Kills the reader just before one of its writes, whichever file that is to."""

    def __init__(self, writes_left):
        self.writes_left = writes_left

    def guard(self, owner, method):
        write = getattr(owner, method)

        async def guarded(*arguments):
            self.writes_left -= 1
            if self.writes_left < 0:
                raise Killed
            await write(*arguments)

        setattr(owner, method, guarded)


class ScriptedModel:
    async def ask(self, *_arguments, **_options):
        return Reply(model=MODEL, content=(Text("Noted."),), stop_reason="end_turn", usage=Usage())


async def nothing(*_):
    return ""


class MailMachine(Machine):
    """The reader is a real agent, rebuilt from its files for every turn."""

    def __init__(self):
        super().__init__()
        self.mailboxes = [self.open() for _ in range(PROCESSES)]
        self.numbers = count()
        self.sent = {}

    def open(self):
        return NamespaceMailbox(FileNamespace(self.folder))

    def transcript(self):
        return FileLog(self.folder / "ann.jsonl", Record)

    def sending(self, process, priority):
        mail_id = f"letter-{next(self.numbers)}"
        mail = self.sent[mail_id] = Mail(id=mail_id, sender=f"p{process}", body=Message(mail_id), priority=priority)
        return partial(self.mailboxes[process].send, "ann", mail)

    async def take_turn(self, writes_left=1000):
        folder = self.folder
        gate = Gate(Permissions("default", [], AgentPaths(*[folder] * 6)))
        toolbox = Toolbox("ann", Workspace(folder, folder, {}, folder), gate, nothing)
        agent = Agent("ann", self.transcript(), self.open(), toolbox, ScriptedModel(), CATALOGUE, nothing, nothing)
        await agent.load()
        if not agent.conversation.has_begun:
            await agent.begin(MODEL, ["Work."])
            await agent.tell("Go.")
        fuse, agent.calls_left = Fuse(writes_left), 99
        fuse.guard(agent.transcript, "append")
        fuse.guard(agent.mailbox, "acknowledge")
        try:
            await agent.run_turn()
        except* Killed:
            pass

    @rule(senders=st.dictionaries(a_process, st.sampled_from(PRIORITIES), min_size=1))
    def send(self, senders):
        at_once(*(self.sending(*sender) for sender in senders.items()))

    @precondition(lambda self: self.sent)
    @rule(process=a_process, age=st.integers(1, 5))
    def a_sender_crashes_and_sends_again(self, process, age):
        self.mailboxes[process] = self.open()
        trio.run(self.mailboxes[process].send, "ann", list(self.sent.values())[-min(age, len(self.sent))])

    @rule(writes=st.integers(0, 3), process=a_process)
    def the_reader_dies_as_mail_arrives(self, writes, process):
        at_once(partial(self.take_turn, writes), self.sending(process, "next"))

    @rule()
    def the_reader_reads_everything(self):
        trio.run(self.take_turn)

        assert self.unread() == []

    @invariant()
    def all_mail_is_unread_or_was_shown_once(self):
        shown, unread = self.shown(), [mail.id for mail in self.unread()]
        assert {*shown, *unread} == set(self.sent), "mail was lost"
        assert len(set(shown)) == len(shown), "mail was shown twice"
        assert len(set(unread)) == len(unread)

    @invariant()
    def mail_goes_by_priority_and_then_in_each_senders_order(self):
        ranks = [PRIORITIES.index(mail.priority) for mail in self.unread()]
        assert ranks == sorted(ranks)
        shown = self.shown()
        for lane in {(mail.sender, mail.priority) for mail in self.sent.values()}:
            in_lane = [mail.id for mail in self.sent.values() if (mail.sender, mail.priority) == lane]
            got = [mail_id for mail_id in shown if mail_id in in_lane]
            assert got == in_lane[: len(got)]

    def unread(self):
        return list(trio.run(self.open().unread, "ann"))

    def shown(self):
        records, _ = trio.run(self.transcript().read)
        return [
            each for record in records if isinstance(record, Told) for each in re.findall(r"letter-\d+", record.text)
        ]


def check_the_mail():
    MailMachine.check(examples=10, steps=15)


def test_the_mailbox_and_its_reader_keep_their_invariants():
    check_the_mail()


def test_without_the_file_lock_they_do_not(monkeypatch):
    break_the_file_lock(monkeypatch)

    with pytest.raises(AssertionError, match="mail was lost"):
        check_the_mail()


def test_nor_if_mail_is_acknowledged_before_the_transcript_holds_it(monkeypatch):
    record = Agent._record

    async def acknowledge_first(agent, entry):
        if isinstance(entry, Told) and entry.mail_ids:
            await agent.mailbox.acknowledge(agent.name, entry.mail_ids)
        await record(agent, entry)

    monkeypatch.setattr(Agent, "_record", acknowledge_first)

    with pytest.raises(AssertionError, match="mail was lost"):
        check_the_mail()
