"""The process that imports one extension and tries it. It reports to `supervisor` as it goes."""

import asyncio
import atexit
import inspect
import json
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from mcp_ext_core.collector import long_lived
from mcp_ext_core.registry.entry import Entry, module_of
from mcp_ext_core.registry.metadata import skip_unreadable_entry_points, trusted_imports

skip_unreadable_entry_points()  # Before the SDK's import, which one such file would fail.
with long_lived():
    from mcp_ext_core.cli.checking import declarations
    from mcp_ext_core.cli.checking.findings import Finding, Level, without_disabling
    from mcp_ext_core.cli.checking.supervisor import Job
    from mcp_ext_core.cli.checking.trial import Trial
    from mcp_ext_core.cli.checking.witness import Witness
    from mcp_ext_core.cli.signatures import options_of
    from mcp_ext_core.dispatch.loading import LeftOutError, import_entry, is_client_half, load_alone
    from mcp_ext_core.dispatch.roster import Roster
    from mcp_ext_core.errors import describe
    from mcp_ext_core.registry.config import Config
    from mcp_ext_core.registry.selection import select

_SLOW_IMPORT_SECONDS = 1.0


def probe(entry: Entry, job: Job, witness: Witness) -> None:
    with witness.step("import", "it was imported"), trusted_imports():
        if (found := _import(entry, witness)) is None:
            return
    with witness.step("options", "it was constructed"):
        config, roster = _load_with_requirements(entry, job)
    parts = next((parts for parts in roster.active if parts.entry.id == entry.id), None)  # None for a client half.
    if parts:
        witness.send("claims", list(parts.claims()))
    if job.only_claims:
        return
    server_options, client_options = config.options(entry.id), config.client_options(entry.id)
    if not parts and (missing := _missing(found, server_options | (client_options if is_client_half(found) else {}))):
        # Asking for options is no fault. Being on without them is: no host here can serve it.
        witness.found(_needs(missing, "it", f'"{entry.id}"', "error" if job.is_on else "warning"))
        return
    if left_out := [other for other in roster.absent if other.required]:
        for other in left_out:
            reason, is_itself = without_disabling(other.reason or ""), other.id == entry.id
            witness.found(
                Finding("options", reason) if is_itself else Finding("start", f"requires {other}, which {reason}")
            )
        return
    if missing := _missing(getattr(found, "client", None), client_options):
        witness.found(_needs(missing, "its client half", f'"{entry.id}".client', "warning"))
    if parts:
        with witness.step("descriptor", "its descriptor was read"):
            try:
                parts.descriptor()
            except Exception as error:
                problem = f"has no valid descriptor ({describe(error)})"
                witness.found(Finding("descriptor", f"{problem}. Return JSON data from settings()"))
                return
        for finding in declarations.check(parts, job.requires_host):
            witness.found(finding)
    asyncio.run(Trial(entry.id, parts, config, job.target, witness).run(with_client_half=not missing))


def _missing(found: Any, given: dict[str, Any]) -> list[str]:
    options = options_of(found) if inspect.isclass(found) else ()
    return [option["name"] for option in options if option["default"] == "required" and option["name"] not in given]


def _needs(options: list[str], what: str, section: str, level: Level) -> Finding:
    problem = f"needs {', '.join(options)}, so {what} was not tried"
    return Finding("options", f"{problem}. Give --config a file that sets that under [extensions.{section}]", level)


def _import(entry: Entry, witness: Witness) -> Any:
    started = time.monotonic()
    try:
        found = import_entry(entry)
    except LeftOutError as error:
        witness.found(Finding("id", error.reason))
        return None
    except BaseException as error:  # It may call sys.exit.
        fix = "Correct the code, its dependencies or the entry point"
        witness.found(Finding("import", f"cannot be imported ({witness.located(error)}). {fix}"))
        return None
    if (seconds := time.monotonic() - started) > _SLOW_IMPORT_SECONDS:
        fix = "Move slow work and heavy imports into extension_lifespan() or the functions that need them"
        witness.found(Finding("import", f"takes {seconds:.1f} s to import, in every client too. {fix}", "warning"))
    return found


def _load_with_requirements(entry: Entry, job: Job) -> tuple[Config, Roster]:
    """A config under which only this extension and those that it requires are on, and what that loads."""
    given = Config.load(job.config)
    sections = {entry.id: {**given.sections.get(entry.id, {}), "enabled": True, "from": entry.distribution}}
    # The host would cut a hang short in silence. Its limits must come after the supervisor's.
    limits = {**given.data.get("limits", {}), "start": 2 * job.timeout, "drain": 2 * job.timeout}
    while True:
        data = {**given.data, "only": None, "extensions": sections, "limits": limits}
        config = replace(given, data=data, isolated=True)
        roster = load_alone(select(config), config)
        required = {name for parts in roster.active for name in parts.extension.requires_extensions}
        if required <= sections.keys():
            return config, roster
        sections = {name: {**given.sections.get(name, {}), "enabled": True} for name in required} | sections


def main() -> None:
    entry, job = Entry(**json.loads(sys.argv[1])), Job(**json.loads(sys.argv[2]))
    if job.site:
        sys.path.insert(0, job.site)
    witness, exiting = Witness(module_of(entry).partition(".")[0]), ExitStack()
    atexit.register(exiting.close)  # Registered first, so it runs after the extension's own.
    probe(entry, job, witness)
    exiting.enter_context(witness.step("stop", "the process was exiting"))
    witness.send("done")


if __name__ == "__main__":
    main()
