"""The console entry point, for `diag` and `python -m qdiag`."""

import sys
from typing import NoReturn

from qdiag.shadowing import LIBRARY_PACKAGES, require_unshadowed


def main() -> NoReturn:
    """Run the command line. Exit with status 2 if a user's module shadows one of qdiag's."""
    try:
        require_unshadowed(("cli", *LIBRARY_PACKAGES))
    except ImportError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    import cli

    cli.main()


if __name__ == "__main__":
    main()
