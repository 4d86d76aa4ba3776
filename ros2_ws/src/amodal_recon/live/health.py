"""What the mapper says about itself."""

import math
import time
from dataclasses import dataclass, field

from amodal_recon.live.engine import Engine
from amodal_recon.live.settings import MAX_CELLS

RECENT_S = 3.0  # for which a skipped frame counts as a problem
START_S = 3.0  # in which sensors may still be being found


@dataclass
class Health:
    summary: str
    problems: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)  # to be logged once
    values: dict[str, str] = field(default_factory=dict)
    is_working: bool = True


class Monitor:
    """Reads an engine's counters from another thread."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._started_s = self._last_s = time.monotonic()
        self._counts: dict[tuple[str, str], tuple[int, float]] = {}  # and when each last rose
        self._had_completer = self._had_fitter = False

    def _rise(self, kind: str, name: str, count: int, now_s: float) -> tuple[int, bool]:
        """Since the last check; and whether the count rose lately."""
        before, rose_s = self._counts.get((kind, name), (0, -math.inf))
        rose_s = now_s if count > before else rose_s
        self._counts[kind, name] = count, rose_s
        return count - before, now_s - rose_s < RECENT_S

    def check(self, has_completer: bool, has_fitter: bool) -> Health:
        engine, intake, now_s = self._engine, self._engine.intake, time.monotonic()
        span_s, self._last_s = max(now_s - self._last_s, 1e-3), now_s
        problems, values, mapping, overloaded = [], {}, [], set()
        for stream in intake.streams:
            topic = stream.topic
            for kind, counts in (
                ("received", engine.inbox.received),
                ("fused", engine.fused),
                ("dropped", engine.inbox.dropped),
            ):
                more, lately = self._rise(kind, topic, counts[topic], now_s)
                values[f"{topic} {kind}"] = str(counts[topic])
                values[f"{topic} {kind} Hz"] = f"{more / span_s:.1f}"
                if lately and kind == "fused":
                    mapping.append(topic)
                if lately and kind == "dropped":
                    overloaded.add(topic)
                    problems.append(
                        f"{topic} comes faster than it can be fused, so the oldest messages are "
                        "dropped: raise --voxel-size, or lower --max-range or the rate."
                    )
        problems += intake.problems(now_s, overloaded)
        skipped = dict(engine.tally.skipped)
        problems += [why for why, n in skipped.items() if self._rise("skipped", why, n, now_s)[1]]
        problems += self._helper_problems(has_completer, has_fitter)
        if engine.map.is_too_large:
            problems.append(
                f"The map spans over {MAX_CELLS:,} cells, so the grids show only the part around "
                "the robot: set --window, or raise --voxel-size."
            )
        latencies_s = sorted(engine.latencies_s.copy()) or [math.nan]
        values |= {
            "skipped": str(sum(skipped.values())),
            "queued": str(len(engine.inbox) + intake.synchroniser.waiting),
            "latency ms, median": f"{1000 * latencies_s[len(latencies_s) // 2]:.0f}",
            "latency ms, 95%": f"{1000 * latencies_s[len(latencies_s) * 19 // 20]:.0f}",
            "completions": str(engine.requests.answered),
            "completion ms": f"{1000 * engine.requests.answer_s:.0f}",
            "tiles fitted": str(engine.tile_requests.answered),
            "tiles waiting": str(engine.tile_requests.waiting),
        }
        if epoch := engine.map.epoch:
            values |= {"frame": epoch.volume.frame, "blocks": str(epoch.volume.block_count)}
        notices = [f"Fusing {x.topic}, a {x.kind} in '{x.frame}'." for x in intake.streams]
        notices += [f"Leaving out {name}: {why}." for name, why in intake.left_out.items()]
        starting = not mapping and now_s - self._started_s < START_S
        summary = f"Mapping {', '.join(mapping)}." if mapping else "Nothing is being mapped."
        return Health(
            "Looking for sensors." if starting else summary,
            [] if starting else problems,
            notices + engine.tally.notices,
            values,
            bool(mapping) or starting,
        )

    def _helper_problems(self, has_completer: bool, has_fitter: bool) -> list[str]:
        engine, problems = self._engine, []
        self._had_completer |= has_completer
        self._had_fitter |= has_fitter
        if self._had_completer and (not has_completer or engine.requests.unanswered > 1):
            problems.append("The completer does not answer, so predictions are not being renewed.")
        if self._had_fitter and (not has_fitter or engine.tile_requests.unanswered > 1):
            problems.append("The surface fitter does not answer, so gaps are not being filled.")
        return problems
