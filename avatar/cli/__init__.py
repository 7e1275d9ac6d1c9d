"""The `avatar` program: one module a command."""

from collections.abc import Sequence

from avatar.commands import dispatch

COMMANDS = {
    "motions": "inspect a motion file, or download the training clips",
}


def main(argv: Sequence[str] | None = None) -> None:
    dispatch("avatar", COMMANDS, argv)
