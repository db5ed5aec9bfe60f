import unittest

from tally.months import report


class MonthsTest(unittest.TestCase):
    def test_one_line_per_month(self):
        self.assertEqual(report("tests/sample.csv").split(), ["2026-01", "5.50", "2026-02", "2.50"])
