"""The dispatcher behind both programs. It imports only the command that was asked for."""

import signal
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module


def dispatch(program: str, commands: Mapping[str, str], argv: Sequence[str] | None) -> None:
    """Run `<program>.cli.<command>.main(args, prog)`, reporting bad input as one line instead of a traceback.

    `commands` maps each command's name to its line of help.
    """
    name, *args = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    listing = "\n".join(f"  {command:<10}{summary}" for command, summary in commands.items())
    usage = f"usage: {program} COMMAND [--help]\n\n{listing}"
    if name in ("-h", "--help"):
        print(usage)
        return
    if name not in commands:
        sys.exit(f"{program}: there is no command {name!r}\n{usage}")
    earlier = signal.signal(signal.SIGTERM, _unwind)
    try:
        import_module(f"{program}.cli.{name}").main(args, f"{program} {name}")
    except (ValueError, OSError, ModuleNotFoundError) as error:
        sys.exit(f"{program} {name}: {error}")
    except KeyboardInterrupt:
        print(f"{program} {name}: interrupted", file=sys.stderr)
        sys.exit(130)
    finally:
        signal.signal(signal.SIGTERM, earlier)


def _unwind(number: int, _: object) -> None:
    """Leave as Ctrl-C does, removing half-written files. A second signal ends the process at once."""
    signal.signal(number, signal.SIG_DFL)
    sys.exit(128 + number)
