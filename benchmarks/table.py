"""Figures as a Markdown table: the median of each, and the ratio of ours to what it is held against."""

from collections.abc import Mapping, Sequence
from statistics import median

from benchmarks.bench import Figure
from benchmarks.runners import FLOOR, OURS


def table(figures: Sequence[Figure], runners: Sequence[str]) -> str:
    rounds: dict[str, list[Figure]] = {}
    for figure in figures:
        rounds.setdefault(figure.title, []).append(figure)
    rows = [["Workload", *runners, "Ratio"], ["---"] * (len(runners) + 2)]
    for title, same in rounds.items():
        medians = {name: _median([figure.values[name] for figure in same]) for name in same[0].values}
        cells = [_shown(medians.get(name, ""), same[0].unit) for name in runners]
        rows.append([title, *cells, _ratio(medians, same[0], runners)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _median(values: Sequence[float | str]) -> float | str:
    """One round with no figure leaves the whole without one."""
    numbers = [value for value in values if not isinstance(value, str)]
    return next((value for value in values if isinstance(value, str)), None) or median(numbers)


def _shown(value: float | str, unit: str) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,.0f} {unit}".strip() if value >= 100 else f"{value:.3g} {unit}".strip()


def _ratio(medians: Mapping[str, float | str], figure: Figure, runners: Sequence[str]) -> str:
    numbers = {name: value for name, value in medians.items() if not isinstance(value, str)}
    peers = [name for name in numbers if name not in (OURS, FLOOR)]
    other = min(peers, key=numbers.__getitem__, default=None) if figure.against == "peers" else figure.against
    if OURS not in numbers or other is None or not numbers.get(other):
        return ""
    aside = "" if other in runners else f" ({_shown(numbers[other], figure.unit)})"
    return f"{numbers[OURS] / numbers[other]:.2f}\N{MULTIPLICATION SIGN} {other}{aside}"
