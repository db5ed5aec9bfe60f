import unittest
from importlib import import_module

from tally.commands import COMMANDS


class CommandsTest(unittest.TestCase):
    def test_every_command_can_report(self):
        lacking = [name for name in COMMANDS if not hasattr(import_module(f"tally.{name}"), "report")]
        self.assertEqual(lacking, [])
