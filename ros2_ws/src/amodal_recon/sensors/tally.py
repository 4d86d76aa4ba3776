"""What was skipped or assumed along the way, for the summary."""

import re
from dataclasses import dataclass, field

from amodal_recon.errors import InputError

MAX_REASONS = 20


def kind_of(text: str) -> str:
    """The same for messages that differ only in their numbers."""
    return re.sub(r"(?<![\w/])\d+", "", text)


@dataclass
class Tally:
    skipped: dict[str, int] = field(default_factory=dict)  # frames, by reason
    notices: list[str] = field(default_factory=list)
    _reasons: dict[str, str] = field(default_factory=dict, repr=False)

    def skip(self, source: str, error: InputError) -> None:
        """Errors that differ only in their numbers are counted under the first of them."""
        reason = f"{source}: {error}"
        kind = kind_of(reason)
        if kind not in self._reasons and len(self._reasons) >= MAX_REASONS:
            kind = reason = "other reasons"
        reason = self._reasons.setdefault(kind, reason)
        self.skipped[reason] = self.skipped.get(reason, 0) + 1

    def note(self, notice: str) -> None:
        if notice not in self.notices and len(self.notices) < MAX_REASONS:
            self.notices.append(notice)

    def nothing_usable(self) -> InputError:
        if not self.skipped:
            return InputError("There are no frames to map: check --start and --duration.")
        reason = max(self.skipped, key=self.skipped.__getitem__)
        return InputError(f"No frame could be mapped. {reason}")
