import unittest

from tally.total import report


class TotalTest(unittest.TestCase):
    def test_adds_everything_up(self):
        self.assertEqual(report("tests/sample.csv"), "8.00")
