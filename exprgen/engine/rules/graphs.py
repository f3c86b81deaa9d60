"""Finds the cycles among a grammar's rules."""

from collections.abc import Callable, Hashable, Iterable, Iterator


def components[NodeT: Hashable](
    roots: Iterable[NodeT], successors: Callable[[NodeT], Iterable[NodeT]]
) -> list[list[NodeT]]:
    """All that the roots reach, in groups whose members reach each other. A group comes after those that it reaches.

    This is Tarjan's algorithm, without recursion.
    """
    groups: list[list[NodeT]] = []
    done: set[NodeT] = set()
    stack: list[NodeT] = []  # the nodes that have been met and are in no group yet
    lowest: dict[NodeT, int] = {}  # the lowest place on that stack that each is known to reach
    path: list[tuple[int, Iterator[NodeT]]] = [(-1, iter(roots))]
    while path:
        place, onward = path[-1]
        for node in onward:
            if node not in lowest:
                lowest[node] = len(stack)
                path.append((len(stack), iter(successors(node))))
                stack.append(node)
                break
            if node not in done:
                lowest[stack[place]] = min(lowest[stack[place]], lowest[node])
        else:
            path.pop()
            if path and lowest[stack[place]] == place:
                groups.append(stack[place:])
                done.update(groups[-1])
                del stack[place:]
            elif path:
                parent = stack[path[-1][0]]
                lowest[parent] = min(lowest[parent], lowest[stack[place]])
    return groups
