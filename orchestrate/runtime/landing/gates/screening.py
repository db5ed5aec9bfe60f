"""What never lands, whatever the checks say: keys, huge files, conflict markers and changes to submodules."""

from orchestrate.runtime.landing.gates.gate import Gate

SCREENING = Gate(lambda submission: submission.changes.screen())
