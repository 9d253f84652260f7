"""The command line of the benchmarks."""

import argparse
import importlib
import os
import platform
import tempfile
from pathlib import Path

from benchmarks import workload
from benchmarks.bench import Bench
from benchmarks.suites import SUITES


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measure turnkeep beside its peers. Compare ratios within one run, not across runs.",
        epilog="suites:\n" + "\n".join(f"  {name:10}{purpose}" for name, purpose in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="default: all")
    parser.add_argument(
        "--corpus", type=Path, metavar="PATH", help="a pi session, or a folder whose two longest are used"
    )
    parser.add_argument("--quick", action="store_true", help="less data and fewer rounds; a rough reading")
    parser.add_argument("--folder", type=Path, help="where the stores go; it must be on a real disk")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.suites if name not in SUITES]:
        parser.error(f"there is no suite {unknown[0]!r}; choose from {', '.join(SUITES)}")
    sessions = workload.real(arguments.corpus) if arguments.corpus else workload.seeded()
    if not sessions:
        parser.error(f"{arguments.corpus} holds no pi session")
    if arguments.quick:
        sessions = [messages[:300] for messages in sessions]

    print(f"Python {platform.python_version()}, {platform.platform()}, {os.cpu_count()} cores")
    print(f"{'Real' if arguments.corpus else 'Seeded'} workload: {workload.describe(sessions)}")
    for name in arguments.suites or SUITES:
        print(f"\n# {name}: {SUITES[name]}", flush=True)
        with tempfile.TemporaryDirectory(prefix="turnkeep-bench-", dir=arguments.folder) as folder:
            bench = Bench(sessions, Path(folder), arguments.quick, arguments.corpus)
            importlib.import_module(f"benchmarks.suites.{name}").run(bench)


if __name__ == "__main__":
    main()
