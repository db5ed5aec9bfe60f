from collections import Counter

from tally.ledger import read_entries


def report(path):
    totals = Counter()
    for entry in read_entries(path):
        totals[f"{entry.day:%Y-%m}"] += entry.amount
    return "\n".join(f"{month} {amount:>10,.2f}" for month, amount in sorted(totals.items()))
