"""What every reporting command shares: its flags, its failures, its output and its exit code."""

import contextlib
import functools
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import click

from draftdock.cli.progress import say
from draftdock.findings import rules
from draftdock.findings.finding import DraftdockError
from draftdock.findings.report import Policy, Report
from draftdock.renderers import FORMATS, render_report, text
from draftdock.system.files import write_result

Destinations = Sequence[tuple[str, Path]]


class Stopped(KeyboardInterrupt):
    """SIGINT or SIGTERM, raised in the main thread so that clean-up code runs."""

    def __init__(self, number: int) -> None:
        self.signal = signal.Signals(number)


def reports(
    *, findings: bool = True, plain: Callable[[Report], str] | None = None
) -> Callable[[Callable[..., Report]], Callable[..., None]]:
    """Make a click callback of a function that returns a `Report`.

    With `findings`, the command takes every format, `--strict` and `--ignore`, and the function
    receives `policy`. `plain` replaces the text format of a report that passed.
    """
    formats = FORMATS if findings else FORMATS[:2]

    def decorate(function: Callable[..., Report]) -> Callable[..., None]:
        @functools.wraps(function)
        def callback(format: str, report: Destinations, **arguments: Any) -> None:
            context = click.get_current_context()
            if findings:
                arguments["policy"] = Policy(arguments.pop("strict"), arguments.pop("ignore"))
            with _logging():
                result, code = _attempt(_name(context), lambda: function(**arguments))
                written = _write_files(result, report)
            _print(written, format, plain)
            context.exit(code if code > 2 or written is result else 2)

        for option in reversed(_options(formats, findings)):
            option(callback)
        return callback

    return decorate


def _options(formats: Sequence[str], findings: bool) -> list[Callable[[Any], Any]]:
    def destinations(context: Any, parameter: Any, values: Sequence[str]) -> Destinations:
        pairs = [value.partition("=")[::2] for value in values]
        if any(format not in formats or not path for format, path in pairs):
            raise click.BadParameter(f"write FORMAT=PATH, with one of {', '.join(formats)}")
        return [(format, Path(path).expanduser()) for format, path in pairs]

    options = [
        click.option(
            "--format",
            type=click.Choice(formats),
            default="text",
            show_default=True,
            help="The format of standard output.",
        ),
        click.option(
            "--report",
            multiple=True,
            metavar="FORMAT=PATH",
            callback=destinations,
            help="Also write the report to a file. Repeatable.",
        ),
        click.option("--strict", is_flag=True, help="Make warnings fail."),
        click.option(
            "--ignore",
            multiple=True,
            metavar="CODE",
            callback=_codes,
            help="Keep this rule's findings in the report but out of the verdict. "
            "Repeatable, or a list with commas.",
        ),
    ]
    return options if findings else options[:2]


def _codes(context: Any, parameter: Any, values: Sequence[str]) -> frozenset[str]:
    from draftdock.commands.explain import explain

    try:
        return frozenset(explain(code).code for value in values for code in value.split(","))
    except DraftdockError as error:
        raise click.BadParameter(f"{error.finding.message}. {error.finding.hint}") from None


def _name(context: click.Context) -> str:
    """Such as "convert" or "bundle lint"."""
    parent = context.parent
    group = f"{parent.command.name} " if parent and parent.parent else ""
    return f"{group}{context.command.name}"


def _attempt(name: str, work: Callable[[], Report]) -> tuple[Report, int]:
    """Do the work. However it ends, there is a report and an exit code."""
    try:
        with _stoppable():
            report = work()
    except DraftdockError as error:
        report = Report(name, error.findings)  # the work stopped, so --ignore does not apply
    except Stopped as stop:
        finding = rules.INTERRUPTED.finding("", f"Interrupted by {stop.signal.name}")
        return Report(name, (finding,)), 128 + stop.signal
    except click.ClickException:
        raise
    except Exception as error:
        if os.environ.get("DRAFTDOCK_DEBUG"):
            raise
        message = f"Unexpected {type(error).__name__}: {error}"
        if key := os.environ.get("SAMBANOVA_API_KEY", "").strip():
            message = message.replace(key, "***")
        report = Report(name, (rules.INTERNAL.finding("", message),))
    return report, report.exit_code


@contextlib.contextmanager
def _stoppable() -> Iterator[None]:
    def stop(number: int, frame: object) -> NoReturn:
        raise Stopped(number)

    main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if main_thread else ()
    before = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(text.inert(record.getMessage()))


@contextlib.contextmanager
def _logging() -> Iterator[None]:
    logger, handler = logging.getLogger("draftdock"), _StandardError()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def _write_files(report: Report, destinations: Destinations) -> Report:
    """Write each `--report`. Returns the report, with a finding for each file that failed."""
    result = report
    for format, path in destinations:
        try:
            write_result(path, render_report(report, format).encode(errors="backslashreplace"))
        except DraftdockError as error:
            result = replace(result, findings=result.findings + error.findings)
    return result


def _print(report: Report, format: str, plain: Callable[[Report], str] | None = None) -> None:
    if format != "text":
        output = render_report(report, format)
    elif plain and report.verdict == "pass":
        output = plain(report)
    else:
        output = text.render(report, colour=sys.stdout.isatty() and not os.environ.get("NO_COLOR"))
    encoding = sys.stdout.encoding or "utf-8"
    try:
        sys.stdout.write(output.encode(encoding, "backslashreplace").decode(encoding))
        sys.stdout.flush()
    except BrokenPipeError:  # `| head` must not change the exit code
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def report_usage_error(error: click.ClickException, arguments: Sequence[str]) -> int:
    """Show wrong usage, and still give a script the report that it asked for."""
    context = getattr(error, "ctx", None)
    name = _name(context) if context else next(iter(arguments), "")
    report = Report(name, (rules.USAGE.finding("", error.format_message()),))
    files = [value.partition("=")[::2] for value in _values(arguments, "--report")]
    _write_files(report, [(kind, Path(path)) for kind, path in files if kind in FORMATS and path])
    format = ["text", *_values(arguments, "--format")][-1]
    if format in FORMATS[1:]:
        _print(report, format)
    error.show()
    return 2


def _values(arguments: Sequence[str], flag: str) -> Iterator[str]:
    for before, argument in zip(["", *arguments], arguments, strict=False):
        if before == flag:
            yield argument
        elif argument.startswith(f"{flag}="):
            yield argument.removeprefix(f"{flag}=")
