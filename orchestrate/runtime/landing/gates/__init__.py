"""What a submission has to pass before it joins the merge queue. To add a gate, write a module and list it here."""

from orchestrate.runtime.landing.gates.completion_hooks import COMPLETION_HOOKS
from orchestrate.runtime.landing.gates.deny_rules import DENY_RULES
from orchestrate.runtime.landing.gates.permission import PERMISSION
from orchestrate.runtime.landing.gates.screening import SCREENING

GATES = (
    COMPLETION_HOOKS,  # First, since a hook may tidy the files.
    SCREENING,
    DENY_RULES,
    PERMISSION,
)
