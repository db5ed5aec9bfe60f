import csv
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple


class Entry(NamedTuple):
    day: date
    payee: str
    amount: Decimal


def parse_amount(text):
    return Decimal(text)


def read_entries(path):
    rows = csv.DictReader(Path(path).read_text().splitlines())
    return [Entry(date.fromisoformat(row["date"]), row["payee"], parse_amount(row["amount"])) for row in rows]
