"""Parses the command line, and turns errors into short messages and exit codes."""

import argparse
import io
import re
import signal
import sys
from collections.abc import Sequence
from typing import Any

from duacompiler import progress
from duacompiler.cli.commands import COMMANDS
from duacompiler.cli.help import examples, grouped
from duacompiler.ir_schemas.errors import DuacError, unexpected
from duacompiler.ir_schemas.wording import printable
from duacompiler.options.declaring import flag

_SPELLINGS = {"output": ("-o", "--output"), "passes": ("--pass",)}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="duac",
        description="A compiler for networks whose connections fail at random.",
        epilog="Exit codes: 0 done, 1 the contract was not met, 2 bad usage or input.\n\n"
        + examples(*COMMANDS, each=1),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        sub = commands.add_parser(
            name,
            help=command.help,
            description=command.help,
            usage=" ".join(["duac", name, *command.files, "[options]"]),
            epilog=examples(name),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        # argparse would take -1e-3 and -1,-2 for options.
        sub._negative_number_matcher = re.compile(r"^-\.?\d")
        for position, file in enumerate(command.files):
            sub.add_argument(
                f"file{position}", metavar=file.strip("[]"), nargs="?" if file[0] == "[" else None
            )
        declared = command.options.declared()
        for title, keys in grouped([key for key in declared if declared[key].cli is not None]).items():
            group = sub.add_argument_group(title)
            for key in keys:
                option = declared[key]
                extra: dict[str, Any] = {"metavar": option.metavar} if option.metavar else {}
                extra |= option.cli or {}
                spellings = _SPELLINGS.get(key, (flag(key),))
                group.add_argument(*spellings, dest=key, help=option.help.replace("%", "%%"), **extra)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every console has an ε.
    options = vars(_parser().parse_args(arguments))
    command = COMMANDS[options.pop("command")]
    files = [options.pop(f"file{position}") for position in range(len(command.files))]
    progress.visible.set(sys.stderr is not None and sys.stderr.isatty())
    try:
        code = command.run(*files, **options)
        print(end="", flush=True)  # So that a full disk is reported here, like any other error.
        return code
    except KeyboardInterrupt:
        return _fail("interrupted; nothing was written", 128 + signal.SIGINT)
    except BrokenPipeError:
        return 128 + 13
    except MemoryError:
        return _fail("out of memory; use a smaller --batch, fewer copies, or a larger machine")
    except (DuacError, OSError) as error:
        return _fail(str(error))
    except Exception as error:  # Python would exit with 1, which says that a contract failed.
        return _fail(unexpected(error))


def _fail(message: str, code: int = 2) -> int:
    print(f"duac: {printable(message)}", file=sys.stderr)
    return code
