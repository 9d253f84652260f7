"""Prints results as aligned text."""

from collections.abc import Mapping, Sequence

from benchmarks.bench import Samples


def duration(seconds: float) -> str:
    if seconds < 0.002:
        return f"{seconds * 1e6:,.0f} µs"
    return f"{seconds * 1e3:,.1f} ms" if seconds < 2 else f"{seconds:,.2f} s"


def size(count: float) -> str:
    return f"{count:,.0f} B" if count < 10_000 else f"{count / 1000:,.0f} KB"


def table(title: str, columns: Sequence[str], rows: Mapping[str, Sequence[str]]) -> None:
    print(f"\n{title:<56}" + "".join(f"{column:>12}" for column in columns))
    for name, cells in rows.items():
        print(f"  {name:<54}" + "".join(f"{cell:>12}" for cell in cells), flush=True)


def times(title: str, samples: Mapping[str, Samples]) -> None:
    """The column "of first" compares means."""
    first = next(iter(samples.values()))
    rows = {
        name: [*map(duration, (own.p50, own.p99, own.mean)), f"{own.mean / first.mean:.2f}×", f"{len(own):,}"]
        for name, own in samples.items()
    }
    table(title, ["p50", "p99", "mean", "of first", "samples"], rows)


def sizes(title: str, counts: Mapping[str, int]) -> None:
    first = next(iter(counts.values()))
    rows = {name: [size(count), f"{count / first:.2f}×"] for name, count in counts.items()}
    table(title, ["bytes", "of first"], rows)


def target(
    claim: str,
    value: float,
    *,
    at_least: float | None = None,
    at_most: float | None = None,
    goal: float | None = None,
    unit: str = "×",
) -> None:
    """A figure beside the bound it must keep, and beside a `goal`, which is hoped for.

    A goal lies on the same side as the bound; with no bound, it is a most unless `at_least` is 0.
    """
    more_is_better = at_least is not None
    verdicts = []
    for kind, limit in (("target", at_least or at_most), ("goal", goal)):
        if limit is not None:
            met = value >= limit if more_is_better else value <= limit
            verdicts.append(
                f"{kind} {'≥' if more_is_better else '≤'} {limit:,g}: {'met' if met else 'MISSED'}"
            )
    figure = f"{value:,.2f}" if value < 100 else f"{value:,.0f}"
    print(f"  → {claim}: {figure}{unit}" + (f"  ({'; '.join(verdicts)})" if verdicts else ""), flush=True)


def note(text: str) -> None:
    print(f"  {text}", flush=True)
