"""What every host would work out before its first request, done once in the warm process. None of it is about a run."""

from contextlib import suppress

import msgspec

from orchestrate.agents.transcript import Record
from orchestrate.budget.ledger import Charge
from orchestrate.budget.rules import Account
from orchestrate.config.policy import Policy
from orchestrate.events import Event
from orchestrate.mailbox.mail import Mail
from orchestrate.models.endpoints import Kind
from orchestrate.models.providers.switchboard import preload
from orchestrate.runs.assignment import Assignment
from orchestrate.runs.record import RunRecord
from orchestrate.runs.roster import Roster
from orchestrate.runs.store import Definitions
from orchestrate.tasks.state import Change
from orchestrate.tools.contract import Arguments
from orchestrate.tools.schema import schema_of_type

_STORED = (Account, Change, Charge, Assignment, Definitions, Event, Mail, Policy, Record, Roster, RunRecord)


def rehearse(provider: Kind) -> None:
    with suppress(ImportError, OSError):  # The host that needs the provider will say what is wrong.
        preload(provider)
    for stored in _STORED:
        msgspec.json.Decoder(stored)  # What it learns of a type is kept on the type.
    for arguments in Arguments.__subclasses__():
        schema_of_type(arguments)
