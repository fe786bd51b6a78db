"""Loading the client halves that are on, and asking them for credentials."""

from collections.abc import Collection, Iterable, Sequence

from mcp.client.extension import ClientExtension
from pydantic_core import to_json

from mcp_ext_core.backends.upstream.options import Upstream
from mcp_ext_core.dispatch.loading import construct, contained, import_entry, is_client_half
from mcp_ext_core.dispatch.roster import Roster
from mcp_ext_core.errors import HostError
from mcp_ext_core.registry.config import Config
from mcp_ext_core.registry.entry import Entry, left_out
from mcp_ext_core.registry.metadata import trusted_imports
from mcp_ext_core.registry.order import by_rank


def load_halves(
    entries: Sequence[Entry],
    config: Config,
    by_hand: Sequence[ClientExtension] = (),
    capabilities: Collection[str] | None = None,
) -> list[ClientExtension]:
    """A faulty half is left out. So is one that a client with `capabilities`, if there is one, cannot satisfy."""
    roster = Roster(absent=(entry for entry in entries if entry.status != "enabled"))
    halves: dict[Entry, ClientExtension] = {}
    with trusted_imports():
        for entry in by_rank((entry for entry in entries if entry.status == "enabled"), config.order):
            with contained(entry, roster.absent):
                if (half := _construct(entry, config)) is not None:
                    to_json(dict(half.settings()))  # In the SDK's client, a fault here would fail the connection.
                    halves[entry] = half
    while capabilities is not None and (unmet := _first_unmet(halves, by_hand, capabilities)):
        entry, need = unmet
        del halves[entry]
        roster.absent.append(left_out(entry, "failed", f"requires {need}, which this client lacks"))
    roster.report()
    return [*halves.values(), *by_hand]


def with_credentials(upstream: Upstream, halves: Iterable[ClientExtension]) -> Upstream:
    """Give a URL the `httpx2.Auth` that a half's `http_auth(url)` returns, unless the user gave it credentials."""
    if upstream.url is None or upstream.auth or "authorization" in map(str.lower, upstream.headers):
        return upstream
    offers = {
        half.identifier: auth
        for half in halves
        if hasattr(half, "http_auth") and (auth := half.http_auth(upstream.url)) is not None
    }
    if len(offers) > 1:
        raise HostError(f"{' and '.join(offers)} both have credentials for {upstream}. Turn one off with --without.")
    return upstream.model_copy(update={"auth": next(iter(offers.values()), None)})


def _construct(entry: Entry, config: Config) -> ClientExtension | None:
    found, options = import_entry(entry), config.client_options(entry.id)
    half: ClientExtension | None = None
    if is_client_half(found):
        half = construct(found, entry, config.options(entry.id) | options, config)
    elif is_client_half(getattr(found, "client", None)):
        half = construct(found.client, entry, options, config)
    return half


def _first_unmet(
    halves: dict[Entry, ClientExtension], by_hand: Sequence[ClientExtension], capabilities: Collection[str]
) -> tuple[Entry, str] | None:
    present = {*capabilities, *(half.identifier for half in (*halves.values(), *by_hand))}
    for entry, half in halves.items():
        for need in (*half.requires_capabilities, *half.requires_extensions):
            if need not in present:
                return entry, need
    return None
