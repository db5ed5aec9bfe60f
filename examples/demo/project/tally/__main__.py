import sys
from importlib import import_module

from tally.commands import COMMANDS

if len(sys.argv) != 3 or sys.argv[1] not in COMMANDS:
    sys.exit(f"usage: python -m tally {{{','.join(COMMANDS)}}} FILE")
print(import_module(f"tally.{sys.argv[1]}").report(sys.argv[2]))
