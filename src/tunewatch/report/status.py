"""`tunewatch status`: the current state, as the dashboard's overview shows it."""

from collections.abc import Iterator
from typing import Any

import msgspec

from tunewatch.core.case import Case
from tunewatch.core.conclusion import Conclusion
from tunewatch.core.errors import count_of
from tunewatch.core.units import relative
from tunewatch.report.blocks import Block, Heading, Line
from tunewatch.report.confirmed import ConfirmedChange, causes_in_words
from tunewatch.report.site.summary import Summary
from tunewatch.report.state import OwnScript, State, Suspicion
from tunewatch.tracking.current.advice import Answer

_MOST_LINES = 20


def status_blocks(state: State) -> Iterator[Block]:
    names = {machine.id: str(machine) for machine, _ in state.machines}
    if not names:
        yield Line("Nothing has been measured yet: use `tunewatch run` or `tunewatch nightly`")

    def on(machine: str) -> str:
        return f" [{names[machine]}]" if len(names) > 1 else ""

    sections = {
        "Your scripts": [_script(each, on(each.machine)) for each in state.scripts],
        "May I upgrade?": [
            Line(
                f"{each.name}: {_answer(each.answer, each.reason)}{on(each.machine)}",
                each.answer in (Answer.HOLD, Answer.REGRESSED),
            )
            for each in state.packages
        ],
        "Confirmed changes": [_change(e, on(e.comparison.machine.id)) for e in state.changes],
        "Suspicions": [_suspicion(each, on(each.case.machine.id)) for each in state.suspicions],
        "Cases that do not run": [
            Line(f"{_case(each)}: {each.fault[0]}: {each.fault[1]}{on(each.machine.id)}", True)
            for each in state.cases
            if each.fault and each.fault[0].broken
        ],
    }
    for title, lines in sections.items():
        if lines:
            yield Heading(title)
            yield from lines[:_MOST_LINES]
        if len(lines) > _MOST_LINES:
            yield Line(f"{count_of(len(lines) - _MOST_LINES, 'more line')}: --json has them all.")


def status_document(state: State) -> dict[str, Any]:
    document = {
        "scripts": state.scripts,
        "packages": state.packages,
        "excluded": [each._asdict() for each in state.answers.exclusions],
        "changes": [
            {name: getattr(each, name) for name in ("id", "title", "kind", "effects", "fixed_in")}
            | {"found": each.comparison.started, "machine": each.comparison.machine.id}
            | {"causes": causes_in_words(each.comparison.causes)}
            for each in state.changes
        ],
        "suspicions": [
            _identity(case)
            | {name: getattr(step, name) for name in ("metric", "old", "new", "at", "noisy")}
            for case, step in state.suspicions
        ],
        "cases": [
            _identity(case)
            | dict(zip(("status", "reason"), case.fault or ("ok", None), strict=True))
            | {"metrics": {name: each.value for name, each in case.latest.items()}}
            | {"noisy": [name for name, each in case.latest.items() if each.noisy]}
            | {"stack": case.stack, "untimed": case.untimed}
            for case in state.cases
        ],
    }
    return dict(msgspec.to_builtins(document))


def _identity(case: Summary) -> dict[str, Any]:
    return {"benchmark": case.benchmark, "params": case.params, "machine": case.machine.id}


def _case(case: Summary | OwnScript) -> Case:
    return Case(case.benchmark, case.params)


def _answer(answer: Answer, reason: str) -> str:
    return reason if answer in reason else f"{answer} ({reason})"


def _script(script: OwnScript, where: str) -> Line:
    if not script.conclusion:
        return Line(f"{_case(script)} has not been compared yet{where}")
    text = f"{_case(script)}, {script.sides}: {script.conclusion} ({script.reason}){where}"
    return Line(text, script.conclusion in (Conclusion.WORSE, Conclusion.CHANGED))


def _change(change: ConfirmedChange, where: str) -> Line:
    causes = "".join(f". Caused by {each}" for each in causes_in_words(change.comparison.causes))
    is_open = change.worst.verdict.alarming and not change.fixed_in
    return Line(f"{change.comparison.started[:10]} {change.headline}{causes}{where}", is_open)


def _suspicion(suspicion: Suspicion, where: str) -> Line:
    case, step = suspicion
    size = ("~" if step.noisy else "") + relative(step.new / step.old if step.old else None)
    return Line(f"{step.at}: {step.metric} of {_case(case)} {size}{where}")
