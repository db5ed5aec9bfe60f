from tally.ledger import read_entries


def report(path):
    return f"{sum(entry.amount for entry in read_entries(path)):,.2f}"
