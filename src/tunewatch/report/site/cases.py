"""Bring each case's files up to date, reading only the records that the last publish had not."""

import hashlib
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec import Raw, Struct, field

from tunewatch.analysis.thresholds import Thresholds
from tunewatch.core.machine import Machine
from tunewatch.history import History
from tunewatch.history.reader import RecordRow, read_rows
from tunewatch.report.site.files import Parts
from tunewatch.report.site.lines import lines_of
from tunewatch.report.site.records import for_page
from tunewatch.report.site.releases import releases_of
from tunewatch.report.site.stacks_in_use import Uses
from tunewatch.report.site.summary import Summary, summarize_case
from tunewatch.report.site.table import CaseTable, empty_table
from tunewatch.tracking.current.evidence import without_driver
from tunewatch.tracking.current.refutations import Refutation, Refutations

# This many records share a file. The front end has the same number.
CHUNK = 32
logger = logging.getLogger(__name__)


class Published(Struct):
    """A case on the site. `file` holds its table, and `chunks` hold its records.

    `judged_by` is a digest of the stacks and the comparisons that it was judged with.
    """

    file: str
    chunks: list[str]
    summary: Summary
    judged_by: str


class Folder(Struct):
    """A folder of records. `signature` is a digest of their file names."""

    signature: str
    cases: list[str]


class Cases(Struct):
    """The published cases. `judged_by` names the thresholds that were used."""

    judged_by: str = ""
    folders: dict[str, Folder] = field(default_factory=dict)
    published: dict[str, Published] = field(default_factory=dict)


class Outdated(Exception):
    """A record or a file of the last publish has gone, so nothing of it can be built upon."""


class _CaseFile(Struct):
    table: CaseTable
    lines: Raw
    releases: Raw


@dataclass
class CaseWriter:
    parts: Parts
    uses: Mapping[Machine, Uses]
    refutations: Refutations
    thresholds: Thresholds
    cases: Cases

    def update(self, history: History) -> None:
        """Read the new records one folder at a time, so memory does not grow with the history."""
        cases, present = self.cases, self.parts.names()
        judged_by = repr(sorted(self.thresholds.chosen.items()))
        judge_again, cases.judged_by = judged_by != cases.judged_by, judged_by
        if not all(
            present.issuperset([each.file, *each.chunks]) for each in cases.published.values()
        ):
            raise Outdated
        gone = set(cases.folders)
        for folder, names in history.record_files():
            key = os.fsencode(folder.relative_to(history.folder)).hex()
            gone.discard(key)
            known = cases.folders.get(key, Folder(_signature([]), []))
            is_known = known.signature == _signature(names) and all(map(self._stands, known.cases))
            if judge_again or not is_known:
                cases.folders[key] = self._update_folder(folder, names, known)
        if gone:
            raise Outdated

    def _stands(self, case: str) -> bool:
        published = self.cases.published.get(case)
        return bool(published and published.judged_by == self._judged_by(published.summary))

    def _judged_by(self, case: Summary | CaseTable) -> str:
        uses, refutations = self._evidence(case)
        stacks = (f"{sorted(pins)}{use}" for pins, use in uses.items())
        return _signature([*stacks, *(f"{e.moves}{sorted(e.metrics)}" for e in refutations)])

    def _evidence(self, case: Summary | CaseTable) -> tuple[Uses, Sequence[Refutation]]:
        machine = without_driver(case.machine)
        return self.uses.get(machine, {}), self.refutations.get((machine, case.key), ())

    def _update_folder(self, folder: Path, names: list[str], known: Folder) -> Folder:
        tables = {each: self._load(each) for each in known.cases}
        taken = {file for table in tables.values() for file in table.files}.intersection(names)
        if _signature(taken) != known.signature:
            raise Outdated
        added: dict[str, list[bytes]] = {}
        identities: dict[object, CaseTable] = {}
        for name, row, content in read_rows(folder, [each for each in names if each not in taken]):
            try:
                identity = row.benchmark, row.method, bytes(row.params), bytes(row.machine)
                if (table := identities.get(identity)) is None:
                    table = identities[identity] = self._table_for(row, tables)
                # The same record may lie in two folders, after a careless copy.
                if (
                    table.id in known.cases
                    or table.id not in self.cases.published
                    or name not in table.files
                ):
                    page = for_page(content)
                    table.add(name, row)
                    added.setdefault(table.id, []).append(page)
                taken.add(name)
            except (ValueError, OverflowError) as error:
                logger.warning("skipping %s: %s", folder / name, error)
        filled = [table for table in tables.values() if table.files]
        for table in filled:
            self._write(table, added.get(table.id, []))
        return Folder(_signature(taken), [table.id for table in filled])

    def _table_for(self, row: RecordRow, tables: dict[str, CaseTable]) -> CaseTable:
        empty = empty_table(row)
        if empty.id not in tables:
            tables[empty.id] = self._load(empty.id) if empty.id in self.cases.published else empty
        return tables[empty.id]

    def _load(self, case: str) -> CaseTable:
        try:
            content = self.parts.get(self.cases.published[case].file)
            return msgspec.json.decode(content, type=_CaseFile).table
        except (KeyError, OSError, ValueError) as error:
            raise Outdated from error

    def _write(self, table: CaseTable, added: list[bytes]) -> None:
        if added and not self.parts.read_only:
            self._extend_chunks(table, added)
        table.pad()
        uses, refutations = self._evidence(table)
        lines = lines_of(table, uses, self.thresholds, refutations)
        releases = releases_of(table, self.thresholds, refutations)
        file = self.parts.put_json({"table": table, "lines": lines, "releases": releases})
        summary = summarize_case(table, lines, releases, uses, self.thresholds)
        self.cases.published[table.id] = Published(
            file, table.chunks, summary, self._judged_by(table)
        )

    def _extend_chunks(self, table: CaseTable, added: list[bytes]) -> None:
        first = len(table.files) - len(added)
        for start in range(first - first % CHUNK, len(table.files), CHUNK):
            records = added[max(0, start - first) : start + CHUNK - first]
            if start < first:
                try:
                    records.insert(0, self.parts.get(table.chunks.pop())[1:-1])
                except ValueError as error:
                    raise Outdated from error
            identity = os.fsencode("/".join([table.id, *table.files[start : start + CHUNK]]))
            table.chunks.append(self.parts.put(b"[%b]" % b",".join(records), identity))


def _signature(names: Iterable[str]) -> str:
    return hashlib.sha256(os.fsencode("/".join(sorted(names)))).hexdigest()[:16]
