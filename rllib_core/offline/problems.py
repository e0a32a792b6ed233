"""What is wrong with a log, and where."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

LISTED_OF_EACH_KIND = 20

Severity = Literal["error", "warning"]


@dataclass(frozen=True)
class Problem:
    """An error makes its episode unusable. A warning says how something doubtful was read."""

    kind: str
    severity: Severity
    message: str
    file: str | None = None
    row: int | None = None
    episode: str | None = None

    def __str__(self) -> str:
        place = [self.file, self.row and f"row {self.row}", self.episode and f"episode {self.episode}"]
        where = ", ".join(str(part) for part in place if part)
        return f"{where}: {self.message}" if where else self.message


@dataclass
class Findings:
    """The first few problems of each kind, and the full count."""

    listed: list[Problem] = field(default_factory=list)
    counts: Counter[tuple[str, Severity]] = field(default_factory=Counter)

    def add(self, problems: list[Problem], count: int | None = None) -> None:
        """Records problems of one kind. `count` is how many there are, if not all are given."""
        if problems:
            kind = (problems[0].kind, problems[0].severity)
            self.listed += problems[: max(LISTED_OF_EACH_KIND - self.counts[kind], 0)]
            self.counts[kind] += len(problems) if count is None else count

    def warn(self, kind: str, message: str, file: str | None = None) -> None:
        self.add([Problem(kind, "warning", message, file)])

    def merge(self, other: "Findings") -> None:
        for kind, count in other.counts.items():
            self.add([problem for problem in other.listed if (problem.kind, problem.severity) == kind], count)

    def problems(self) -> list[Problem]:
        """Errors first, with a line for each kind that has more than are listed."""
        more = [
            Problem(kind, severity, f"{count - LISTED_OF_EACH_KIND:,} more of the kind {kind}")
            for (kind, severity), count in self.counts.items()
            if count > LISTED_OF_EACH_KIND
        ]
        return sorted(self.listed + more, key=lambda problem: problem.severity)
