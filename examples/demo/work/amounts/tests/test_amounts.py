import unittest

from tally.ledger import parse_amount


class AmountsTest(unittest.TestCase):
    def test_thousands_separator(self):
        self.assertEqual(parse_amount("1,150.00"), 1150)

    def test_brackets_mean_a_refund(self):
        self.assertEqual(parse_amount("(12.00)"), -12)
