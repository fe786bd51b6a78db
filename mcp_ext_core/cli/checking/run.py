"""Choosing what to check, and putting the reports together."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from importlib_metadata import Distribution

from mcp_ext_core.cli.checking import metadata, wheels
from mcp_ext_core.cli.checking.findings import Finding, Report
from mcp_ext_core.cli.checking.supervisor import Job, run_probe
from mcp_ext_core.errors import HostError
from mcp_ext_core.registry.config import Config
from mcp_ext_core.registry.discovery import entries_of, installed_entries
from mcp_ext_core.registry.entry import Entry, is_from
from mcp_ext_core.registry.ids import is_valid_extension_id, normalize
from mcp_ext_core.registry.metadata import distributions, read_metadata
from mcp_ext_core.registry.names import not_installed, resolve_id
from mcp_ext_core.registry.selection import select


def check_all(subject: str | None, job: Job) -> list[Report]:
    """`job` holds what all the probes share."""
    selected = select(Config.load(job.config))
    on = [entry for entry in selected if entry.status != "disabled"]
    with tempfile.TemporaryDirectory(prefix="mcp-ext-check-", ignore_cleanup_errors=True) as scratch:
        job = replace(job, scratch=scratch)
        if subject and _is_path(subject):
            reports = list(_check_path(Path(subject), job))
        else:
            entries = _installed(subject, on) if subject else on
            reports = [
                _check(entry, _distribution(entry.distribution), replace(job, is_on=entry in on)) for entry in entries
            ]
        others = [Report(entry) for entry in on if not any(_is_about(report, entry) for report in reports)]
        for other in others:
            if other.entry.status == "enabled" and any(report.claims for report in reports):
                run_probe(other, replace(job, only_claims=True))
    for report in reports:
        _find_clashes(report, [other for other in (*reports, *others) if other is not report])
    return reports if subject else [*reports, *_check_what_is_off(selected)]


def _is_about(report: Report, entry: Entry) -> bool:
    return report.entry.id == entry.id and is_from(report.entry, entry.distribution)


def _check_what_is_off(selected: Sequence[Entry]) -> Iterator[Report]:
    """What is off is never imported unasked. Its faults harm no server, so they are only warnings."""
    off = {(entry.id, entry.distribution) for entry in selected if entry.status == "disabled"}
    for entry in installed_entries():
        if (entry.id, entry.distribution) in off:
            findings = [replace(finding, level="warning") for finding in metadata.check_entry(entry)]
            yield Report(entry, findings, metadata_only=True)


def _is_path(subject: str) -> bool:
    """A folder that happens to be called like an extension counts only if it is a project."""
    path = Path(subject)
    if subject.endswith((".whl", ".tar.gz", ".toml")) or any(
        (path / name).exists() for name in ("pyproject.toml", "setup.py")
    ):
        return True
    is_a_name = is_valid_extension_id(subject) or (path.name == subject and subject != "..")
    return not is_a_name


def _check_path(path: Path, job: Job) -> Iterator[Report]:
    if not path.exists():
        raise HostError(f"{path} does not exist. Name an installed extension, a project's folder or a wheel.")
    if not path.is_dir() and path.suffix != ".whl":
        raise HostError(f"{path} is not a wheel. Name a .whl file, or a project's folder.")
    wheel = wheels.build(path, Path(job.scratch, "dist")) if path.is_dir() else path
    distribution = wheels.unpack(wheel, site := Path(job.scratch, "site"))
    if not (entries := sorted(entries_of(distribution), key=lambda entry: entry.id)):
        raise metadata.no_entry_point(distribution)
    for entry in entries:
        yield _check(entry, distribution, replace(job, site=str(site)))


def _installed(typed: str, on: Sequence[Entry]) -> list[Entry]:
    """What was named, even if it is off."""
    installed = installed_entries()
    if of_distribution := [entry for entry in installed if is_from(entry, typed)]:
        return of_distribution
    try:
        identifier = resolve_id(typed, installed)
    except HostError:
        if distribution := _distribution(typed):
            raise metadata.no_entry_point(distribution) from None
        raise
    for entries in (on, installed):
        if same_id := [entry for entry in entries if entry.id == identifier]:
            return same_id
    raise not_installed(typed, installed)


def _distribution(name: str | None) -> Distribution | None:
    for distribution in distributions():
        if (fields := read_metadata(distribution)) and normalize(fields["Name"]) == normalize(name or ""):
            return distribution
    return None


def _check(entry: Entry, distribution: Distribution | None, job: Job) -> Report:
    report = Report(entry, list(metadata.check_entry(entry)))
    if entry.status != "enabled" or distribution is None:
        return report
    if job.site:
        report.findings += metadata.check_contents(entry, distribution, Path(job.site))
    can_be_imported = all(finding.level != "error" for finding in report.findings)
    report.findings += metadata.check_requirements(distribution)
    if can_be_imported:
        required = {normalize(needed.name) for needed in metadata.requirements(distribution)}
        run_probe(report, replace(job, requires_host=entry.bundled or "mcp-ext" in required))
    return report


def _find_clashes(report: Report, others: Sequence[Report]) -> None:
    for other in others:
        if other.entry.id != report.entry.id:
            for claim in sorted({*report.claims} & {*other.claims}):
                fix = f"Rename it, or run: {other.entry.disable_command}"
                report.add(Finding("names", f"shares {claim} with {other.entry}, so both are left out. {fix}"))
        elif report.entry.status == "enabled" and other.entry.status == "enabled":
            fix = "Choose another ID, or uninstall that"
            report.add(Finding("id", f"shares its ID with {other.entry.distribution}. {fix}"))
