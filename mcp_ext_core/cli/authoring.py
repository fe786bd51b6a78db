"""`new` and `check`."""

from pathlib import Path

import click

from mcp_ext_core.cli.output import print_json, print_text
from mcp_ext_core.cli.parameters import config_option, json_option
from mcp_ext_core.errors import HostError


@click.command(short_help="Write a project for a new extension.")
@click.argument("identifier", metavar="ID")
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(path_type=Path))
@click.option("--source", metavar="PATH|URL", help="Where the project gets mcp-ext. Default: where this one came from.")
@config_option
def new(identifier: str, folder: Path | None, source: str | None, config: str | None) -> None:
    """Write a complete project for a new extension, such as com.example/thing."""
    from mcp_ext_core.cli.creating.project import Project

    project = Project.plan(identifier, source)
    folder = folder or Path(project.distribution)
    project.write(folder)
    print_text(f"Wrote {project.distribution} to {folder}. Next:\n")
    for command in project.next_commands(folder):
        print_text(f"  {command}")
    if project.workflow_source.startswith(("file:", "git+file:")):
        print_text(
            "\nThe workflow installs mcp-ext from this machine, which GitHub cannot reach. "
            "Before you push, put a git URL in MCP_EXT_SOURCE in .github/workflows/publish.yml."
        )


@click.command(short_help="Find faults in an extension, a project or a wheel.")
@click.argument("subject", metavar="[ID|DIR|WHEEL]", required=False, type=click.Path(readable=False))
@click.option("--target", metavar="FILE|URL", help="The server to try it on. Default: a small one of our own.")
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 86400, min_open=True),
    default=20,
    show_default=True,
    metavar="SECONDS",
    help="How long an extension may take over one step.",
)
@json_option
@config_option
def check(
    subject: str | None, target: str | None, strict: bool, timeout: float, as_json: bool, config: str | None
) -> None:
    """Find faults in an installed extension, a project or a wheel; by default, in all that is installed."""
    from mcp_ext_core.cli.checking.run import check_all
    from mcp_ext_core.cli.checking.supervisor import Job

    reports = check_all(subject, Job(config, target, timeout))
    if as_json:
        print_json([report.as_json() for report in reports])
    else:
        for report in reports:
            if report.findings or not report.metadata_only:
                print_text(str(report))
        if off := [report.entry.id for report in reports if report.metadata_only]:
            print_text(f"Off, so only the metadata was checked: {', '.join(off)}. Name one to check its code too.")
    levels = [finding.level for report in reports for finding in report.findings]
    errors, warnings = levels.count("error"), levels.count("warning")
    summary = f"Checked {_count(len(reports), 'extension')}: {_count(errors, 'error')}, {_count(warnings, 'warning')}."
    if errors or (strict and warnings):
        raise HostError(summary)
    print_text(summary, err=as_json)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
