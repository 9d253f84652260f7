"""Starts the command line."""

import atexit
import gc


def main() -> None:
    # Most commands end in a tenth of a second, and would spend a fifth of it collecting nothing.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    from turnkeep import cli

    cli.main()


if __name__ == "__main__":
    main()
