"""Which extensions are still in, and why the others were left out."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from mcp_ext_core.dispatch.parts import Parts
from mcp_ext_core.errors import HostError
from mcp_ext_core.log import logger
from mcp_ext_core.registry.entry import Entry, Status, left_out


class Roster:
    def __init__(self, active: Iterable[Parts] = (), absent: Iterable[Entry] = ()) -> None:
        self.active = list(active)
        """Outermost first."""
        self.absent = list(absent)
        self._reported = 0

    def copy(self) -> "Roster":
        """A roster for one run: what fails to start now may start next time."""
        roster = Roster(self.active, self.absent)
        roster._reported = self._reported
        return roster

    @property
    def entries(self) -> list[Entry]:
        return sorted([*(parts.entry for parts in self.active), *self.absent], key=lambda entry: entry.id)

    def leave_out(self, parts: Parts, status: Status, reason: str) -> None:
        self.active.remove(parts)
        self.absent.append(left_out(parts.entry, status, reason))

    def leave_out_rivals(self) -> None:
        """Neither of two extensions wins a name that both claim."""
        claimants: defaultdict[str, list[Parts]] = defaultdict(list)
        for parts in self.active:
            for claim in parts.claims():
                claimants[claim].append(parts)
        for claim, rivals in claimants.items():
            for parts, times in Counter(rivals).items():
                if len(rivals) == 1 or parts not in self.active:
                    continue
                if times > 1:
                    self.leave_out(parts, "failed", f"defines {claim} twice. Its author must remove one")
                    continue
                others = " and ".join(str(rival.entry) for rival in rivals if rival is not parts)
                reason = f"shares {claim} with {others}. Turn one off, as in: {parts.entry.disable_command}"
                self.leave_out(parts, "conflict", reason)

    def leave_out_dependents(self, on_target: Collection[str]) -> None:
        """Leave out whatever requires an extension that is not in, at any remove."""
        present = {*on_target, *(parts.entry.id for parts in self.active)}
        for parts in self.active:
            if missing := [name for name in parts.extension.requires_extensions if name not in present]:
                reason = f"requires {missing[0]}, which is not on. Install, enable or repair that"
                self.leave_out(parts, "failed", f"{reason}, or run: {parts.entry.disable_command}")
                return self.leave_out_dependents(on_target)
        return None

    def report(self) -> None:
        """Say once what was left out. Raises if the host must not start without it."""
        news = [entry for entry in self.absent[self._reported :] if entry.status != "disabled"]
        for entry in news:
            if not entry.required:
                logger.warning("Left out: %s %s", entry, entry.reason)
        if fatal := [entry for entry in news if entry.required]:
            lines = [f"  {entry}{' is critical, and' if entry.critical else ''} {entry.reason}" for entry in fatal]
            raise HostError("\n".join(["Cannot start without an extension that is named or critical:", *lines]))
        self._reported = len(self.absent)
