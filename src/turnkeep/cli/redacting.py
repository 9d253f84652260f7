"""`turnkeep redact`."""

import sys

import click

from turnkeep import Redaction
from turnkeep.cli.output import one_line, print_json
from turnkeep.cli.quantities import counted
from turnkeep.cli.stores import open_existing, open_for_reading
from turnkeep.cli.tidying import confirm, dry_run_option, yes_option

_FINDINGS_SHOWN = 200


@click.command(context_settings={"allow_extra_args": True})
@click.option("--secrets", is_flag=True, help="Scan for well-known kinds of secret, and read no text.")
@click.option("--lines", is_flag=True, help="Take each line of the input as a text of its own.")
@dry_run_option
@yes_option
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object.")
def redact(secrets: bool, lines: bool, dry_run: bool, yes: bool, as_json: bool) -> int:
    """Remove a secret for good, after a preview.

    The text is read from standard input, which keeps it out of the shell's history and the process list.

    \b
    Examples:
      turnkeep redact
      printenv LEAKED_KEY | turnkeep redact --yes
      turnkeep redact --secrets --dry-run
    """
    if click.get_current_context().args:  # click's own complaint would repeat the secret
        raise click.UsageError("give the text on standard input, not on the command line")
    if secrets and lines:
        raise click.UsageError("--secrets reads no text, so it does not go with --lines")
    texts = [] if secrets else _read_texts(lines)
    store = open_for_reading() if dry_run else open_existing()
    if dry_run or not yes:
        report = store.redact(texts, secrets=secrets, dry_run=True)
        _print_findings(report, as_json)
    if not dry_run:
        confirm("Redact for good, and wipe what deleted data has left behind?", yes)
        report = store.redact(texts, secrets=secrets)
        if yes:
            _print_findings(report, as_json)
    for place in report.left:
        click.echo(one_line(f"turnkeep: not reached: {place}"), err=True)
    if as_json:
        print_json(report)
    else:
        sessions = counted(len({finding.session_id for finding in report.findings} - {None}), "session")
        places = counted(len(report.findings), "place")
        advice = " Revoke the secret too: a provider may have seen it." if report.findings else ""
        click.echo(f"{'Would redact' if dry_run else 'Redacted'} {places} in {sessions}.{advice}")
    return 1 if report.left and not dry_run else 0


def _read_texts(lines: bool) -> list[str]:
    if sys.stdin.isatty():
        return [click.prompt("Text to redact (not shown)", hide_input=True, err=True)]
    text = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape")
    return [line for line in text.splitlines() if line.strip()] if lines else [text.rstrip("\r\n")]


def _print_findings(report: Redaction, as_json: bool) -> None:
    for finding in report.findings[:_FINDINGS_SHOWN]:
        fields = (finding.session_id or "(the store)", finding.place, f"{finding.kind}: {finding.excerpt}")
        click.echo("  ".join(map(one_line, fields)), err=as_json)
    if (more := len(report.findings) - _FINDINGS_SHOWN) > 0:
        click.echo(f"… and {more:,} more; --json lists them all", err=as_json)
