"""Importing AEP records into a log. The whole import is planned before anything is written."""

from collections.abc import Callable
from typing import NamedTuple

from moorlog.errors import MoorlogError, Refused
from moorlog.runtime.aep.plan import ImportPlan
from moorlog.runtime.aep.records import Problem, RecordFile
from moorlog.runtime.log import Log
from moorlog.tlog.keys import PublicKey

_PROBLEMS_SHOWN = 10


class ImportReport(NamedTuple):
    """What an import did.

    Attributes:
        imported: How many records were logged.
        skipped: How many were repeats, or were in the log already.
        warnings: What looked wrong, and did not stop the import.
        problems: With `skip_invalid`, why runs were left out.
    """

    imported: int
    skipped: int
    warnings: list[str]
    problems: list[str]


def import_records(
    log: Log,
    data: bytes,
    name: str = "the input",
    *,
    record_key: PublicKey | None = None,
    skip_invalid: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> ImportReport:
    """Log each record in `data` that is not in the log yet, and report what was done.

    `name` is what messages call the file. With `record_key`, each record must be signed by that key. `progress` is
    called with the number of steps done and their total.

    One bad record raises its error before anything is written. With `skip_invalid` it stops only its own run and that
    run's forks. The whole run is left out, because a run that was imported with a gap could never be mended.
    """
    file = RecordFile(data, name, record_key)
    # Each record takes two steps: it is planned, and then it is submitted.
    total_steps = 2 * len(file.records)

    plan = ImportPlan(log, file)
    for planned in plan.build():
        if progress is not None:
            progress(planned, total_steps)
    if plan.problems and not skip_invalid:
        raise _failure(plan.problems, "nothing was imported")
    if not file.records and not file.forks and not plan.problems:
        plan.warnings.append(f"{name} holds no records")

    imported = 0
    duplicates = 0
    refused: list[Problem] = []
    locations = iter(plan.locations)
    for results in log.backend.submit(plan.leaves, False):
        for result in results:
            where = next(locations)
            if isinstance(result, Refused):
                refused.append(Problem(where, result, None))
            elif result.duplicate:
                duplicates += 1
            else:
                imported += 1
        if progress is not None:
            remaining = len(plan.leaves) - imported - duplicates
            progress(total_steps - remaining, total_steps)
    if refused and plan.has_replaced_key():
        # The new plan leaves out what is in the log by now, and counts that as skipped.
        rest = import_records(log, data, name, record_key=record_key, skip_invalid=skip_invalid, progress=progress)
        return rest._replace(imported=rest.imported + imported, skipped=rest.skipped - imported)
    if refused:
        raise _failure(refused, f"the log changed during the import, which added {imported}; run it again")

    problems = [str(problem) for problem in plan.problems]
    return ImportReport(imported, plan.skipped + duplicates, plan.warnings, problems)


def _failure(problems: list[Problem], outcome: str) -> MoorlogError:
    """Return one error that lists the problems and then the outcome. It has the first problem's class and code."""
    lines = [str(problem) for problem in problems[:_PROBLEMS_SHOWN]]
    if len(problems) > _PROBLEMS_SHOWN:
        lines.append(f"and {len(problems) - _PROBLEMS_SHOWN} more")
    lines.append(outcome)
    message = "\n".join(lines)

    first = problems[0].error
    if isinstance(first, Refused):
        # Its subclasses take other arguments.
        error: MoorlogError = Refused(message, first.code)
    else:
        error = type(first)(message, first.code)
    error.details = {name: first.details[name] for name in ("cause", "field") if name in first.details}
    return error
