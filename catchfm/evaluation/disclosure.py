"""Which counts to hide, so that no small group of patients is shown or follows by subtraction."""

from collections.abc import Callable, Collection, Sequence


def is_small(count: int, min_count: int) -> bool:
    return 0 < count < min_count


def any_small(*counts: float, min_count: int) -> bool:
    return any(is_small(round(count), min_count) for count in counts)


def hidden_parts(
    parts: int, patients_in: Callable[[Collection[int]], Sequence[int]], min_count: int, hidden: Collection[int] = ()
) -> set[int]:
    """The parts of a known total to hide. `patients_in` gives the counts that a set of parts would disclose.

    The hidden parts' sum follows from the total, so the smallest other parts join them until that sum is not small.
    """
    counts = [patients_in([part]) for part in range(parts)]
    hidden = {*hidden, *(part for part in range(parts) if any(is_small(n, min_count) for n in counts[part]))}
    while hidden and len(hidden) < parts:
        exposed = [cell for cell, count in enumerate(patients_in(hidden)) if is_small(count, min_count)]
        if not exposed:
            break
        _, smallest = min((counts[part][exposed[0]] or float("inf"), part) for part in set(range(parts)) - hidden)
        hidden.add(smallest)
    return hidden


def hidden_stages(remaining: Sequence[Sequence[int]], min_count: int) -> set[int]:
    """The stages of a funnel to hide, so that none of the drops between those still shown is small."""

    def close(one: int, other: int) -> bool:
        return any(is_small(abs(a - b), min_count) for a, b in zip(remaining[one], remaining[other], strict=True))

    last = len(remaining) - 1
    shown: list[int] = []
    # The ends come first: the splits add up to the last, and the first is the size of the source.
    for stage in sorted(range(len(remaining)), key=lambda stage: (stage not in (0, last), -stage)):
        if not any(close(stage, other) for other in shown):
            shown.append(stage)
    return set(range(len(remaining))) - set(shown)
