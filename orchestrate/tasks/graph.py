"""Walks over dependency edges. They use no recursion, since a chain may be 100,000 tasks long."""

from collections.abc import Callable, Iterable, Mapping


def find_cycle(starts: Iterable[str], blockers_of: Callable[[str], Iterable[str]]) -> list[str] | None:
    """A cycle that can be reached from `starts`, with its first task repeated at the end."""
    cleared: set[str] = set()
    for start in starts:
        path = {start: iter(blockers_of(start))}
        while path:
            current = next(reversed(path))
            blocker = next(path[current], None)
            if blocker is None:
                cleared.add(path.popitem()[0])
            elif blocker in path:
                trail = list(path)
                return [*trail[trail.index(blocker) :], blocker]
            elif blocker not in cleared:
                path[blocker] = iter(blockers_of(blocker))
    return None


def describe_cycle(cycle: list[str]) -> str:
    shown = cycle if len(cycle) <= 20 else [*cycle[:10], "…", *cycle[-10:]]
    return " -> ".join(shown) + " (each waits for the next)"


def depths(edges: Mapping[str, Iterable[str]]) -> dict[str, int]:
    """For each node of an acyclic graph, the number of nodes on the longest path that starts there."""
    depth: dict[str, int] = {}
    stack = list(edges)
    while stack:
        node = stack[-1]
        if node in depth:
            stack.pop()
        elif unknown := [other for other in edges[node] if other not in depth]:
            stack.extend(unknown)
        else:
            depth[stack.pop()] = 1 + max((depth[other] for other in edges[node]), default=0)
    return depth
