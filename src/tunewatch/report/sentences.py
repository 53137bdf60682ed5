"""Advice and changes in words, for the terminal and the site alike."""

import re
from dataclasses import replace

from tunewatch.core.change import Verdict
from tunewatch.core.units import relative
from tunewatch.tracking.current.advice import Standing
from tunewatch.tracking.nightly.night import PROJECT, Advice, Decision


def sentence(advice: Advice) -> str:
    version, candidate = short(advice.version or "what is installed"), short(advice.candidate or "")
    if advice.decision is Decision.HOLD:
        since = "" if advice.announced else " (as reported before)"
        return f"hold at {version}, because with {candidate} {short(str(advice.reason))}{since}"
    if advice.to_run:
        subject = f" for {candidate}" if candidate else ""
        return f"not enough evidence{subject}, because {advice.reason}: {advice.to_run}"
    if advice.decision is Decision.UNKNOWN:
        return f"not checked, because {advice.reason}"
    if advice.version is None:
        return str(advice.reason)
    is_commit = advice.target == PROJECT or "@" in advice.target
    state = f"{version} is fine" if is_commit else f"{version} is up to date"
    verdict = f"upgrade to {version}" if advice.decision is Decision.UPGRADE else state
    return f"{verdict} ({advice.reason})" if advice.reason else verdict


def answer_in_words(standing: Standing, with_news: bool = False) -> str:
    """Say where a target stands. A night's report, `with_news`, marks a hold that is not new."""
    advice = standing.advice
    if not with_news:
        advice = replace(advice, announced=True)
    has_sentence = advice.version or advice.reason
    return "; ".join(filter(None, [has_sentence and sentence(advice), standing.remark]))


def effect(verdict: Verdict, metric: str, ratio: float | None) -> str:
    in_words = {Verdict.BROKEN: "breaks", Verdict.CHANGED: "computes something else"}
    return in_words.get(verdict) or f"{metric} {relative(ratio)}"


def short(text: str) -> str:
    """Cut every commit hash in the text to eight digits."""
    return re.sub(r"\b([0-9a-f]{8})[0-9a-f]{32}\b", r"\1", text)
