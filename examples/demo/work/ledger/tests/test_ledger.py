import unittest

from tally.ledger import read_entries


class LedgerTest(unittest.TestCase):
    def test_reads_every_row(self):
        self.assertEqual([entry.payee for entry in read_entries("tests/sample.csv")], ["Tea", "Bus", "Tea"])
