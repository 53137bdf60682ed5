// One case: any metric over commits, dates or one package's releases.
"use strict";

const MOST_PROVIDERS = 8;

pages.set("case", async (query) => {
  const subject = site.cases.get(query.id);
  if (!subject) return notFound("case");
  const peers = providersBeside(subject);
  const overlaid = query.providers === "1";
  const cases = await Promise.all([subject, ...(overlaid ? peers : [])].map(async (each) => ({ subject: each, data: await loadPart(each.file) })));
  const { data } = cases[0];
  const metrics = inMetricOrder(Object.keys(data.table.columns));
  const metric = choose(query.metric, metrics, LEADING_METRICS) ?? "time";
  const axes = [["commits", "Commits"], ["dates", "Dates"], ...Object.keys(data.releases).map((name) => [`releases:${name}`, `Releases of ${name}`])];
  const axis = choose(query.x, axes.map(([value]) => value), [`releases:${subject.along}`, data.table.commits.some(Boolean) ? "commits" : "dates"]);
  const view = { axis, metric, others: query.others === "1", fromZero: query.zero !== "0", zoom: query.zoom };
  const traces = tracesOf(cases, view);
  const point = pointNamed(data.table, query.point);
  const hasOthers = !axis.startsWith("releases:") && lineTraces(data, metric, true).length > lineTraces(data, metric, false).length;
  const changes = site.index.changes.filter((each) => each.cases.includes(subject.id));
  return [
    h("h1", subject.benchmark),
    note([assignments(subject.params), `on ${machineName(data.table.machine)}`].filter(Boolean).join(" ")),
    h("div.controls",
      selector("Metric", "metric", metrics, metric),
      selector("Over", "x", axes, axis, { zoom: null }),
      peers.length > 0 && checkbox("Other providers", "providers", overlaid),
      hasOthers && checkbox("Other stacks", "others", view.others),
      checkbox("From zero", "zero", view.fromZero),
      view.zoom && h("a.check", { href: linkHere({ zoom: null }) }, "Zoom out"),
      csvButton(subject.benchmark, () => caseRows(data.table, metrics))),
    subject.fault ? h("p", "Its latest run: ", badge(subject.fault[0]), " ", subject.fault[1]) : subject.untimed && note(noTime(subject.untimed)),
    traces.length ? caseChart(traces, view, subject, point) : note(`No point has ${metric}.`),
    note(site.index.metrics[metric]?.meaning && `${metric}: ${site.index.metrics[metric].meaning}. `, "Bands are 95% intervals. Click a point, or use the arrow keys; drag to zoom.",
      traces.some((trace) => trace.cells?.some((cell) => cell.differs.length)) && " At a hollow point, something else differs too."),
    query.point && point == null && note("This history does not have the record that the link names."),
    point != null && (await pointSection(data.table, point, metric)),
    changes.length > 0 && section("Confirmed changes", changesTable(changes)),
    pointsSection(traces.filter((trace) => trace.subject === subject), view),
  ];
});

/** Find the point that a link names. An old link has its place in the list instead. */
function pointNamed({ files }, name) {
  const found = files.indexOf(`${name}.json`);
  return found >= 0 ? found : /^\d+$/.test(name) && name < files.length ? Number(name) : null;
}

function providersBeside(subject) {
  const rest = (each) => JSON.stringify({ ...each.params, provider: null });
  const isPeer = (each) => each.benchmark === subject.benchmark && each.machine === subject.machine && each !== subject && rest(each) === rest(subject);
  return "provider" in subject.params ? site.index.cases.filter(isPeer).slice(0, MOST_PROVIDERS - 1) : [];
}

function caseChart(traces, { axis, metric, fromZero, zoom }, subject, point) {
  const { x, xLabel, slots, keys } = layOut(traces, axis);
  const zoomed = (zoom ?? "").split("~").map((key) => keys.indexOf(key));
  const slotOf = (n, wanted) => slots[n][traces[n].points.indexOf(wanted)];
  const marks = traces.flatMap((trace, n) => (trace.subject !== subject ? [] : [
    ...trace.steps.map((step) => ({ x: x[slotOf(n, step.point)], text: delta(metric, step.old, step.new).textContent, tone: isWorse(metric, step.old, step.new) ? "bad" : "good" })),
    ...trace.points.filter((each) => trace.data.table.faults[each]).map((each) => ({ x: x[slotOf(n, each)], text: "✕", tone: "warn" })),
  ]));
  const holder = traces.findIndex((trace) => trace.subject === subject && trace.points.includes(point));
  return chart({
    title: `${metric} over ${axis}`,
    xTitle: axis.startsWith("releases:") ? axis.slice(9) : axis.slice(0, -1),
    series: traces.map((trace, n) => seriesOf(trace, slots[n], x.length, metric)),
    chosen: holder >= 0 ? { series: holder, slot: slotOf(holder, point) } : null,
    onPick: (n, slot, byKey) => go({ id: traces[n].subject.id, x: axis, metric, point: nameOfPoint(traces[n].data.table, traces[n].points[slots[n].indexOf(slot)]) }, byKey ? "chart" : null),
    zoom: zoomed.length === 2 && zoomed[0] >= 0 && zoomed[0] <= zoomed[1] ? zoomed : null,
    onZoom: (ends) => go({ x: axis, zoom: ends.map((slot) => keys[slot]).join("~") }),
    x, xLabel, marks, fromZero, unit: unitOf(metric),
  });
}

function pointsSection(traces, { axis, metric }) {
  const overReleases = axis.startsWith("releases:");
  const points = traces.flatMap((trace) => trace.points.map((point, n) => ({ trace, point, cell: trace.cells?.[n] })));
  const when = ({ trace, point }) => trace.data.table.started[point];
  // Releases are in their order. Otherwise the newest comes first, before the dots of other stacks.
  const [dots, onLines] = [true, false].map((is) => points.filter(({ trace }) => Boolean(trace.dotsOnly) === is));
  const ordered = overReleases ? points : axis === "dates" ? points.sort((one, other) => when(other) - when(one)) : [...onLines.reverse(), ...dots];
  const rows = ordered.map(({ trace, point, cell }) => () => {
    const { table: all } = trace.data;
    const [step, fault] = [trace.steps.find((each) => each.point === point), all.faults[point]];
    const { pins } = all.known_conditions[all.conditions[point]];
    return [
      h("a", { href: linkHere({ point: nameOfPoint(all, point) }) }, cell?.version ?? (short(all.commits[point]) || "no commit")),
      fault ? badge(fault[0]) : isClock(metric) && all.untimed[point] ? noTime(all.untimed[point]) : figure(all.columns[metric]?.values[point], unitOf(metric), isNoisy(all.columns[metric], point)),
      step && delta(metric, step.old, step.new),
      stamp(all.started[point]),
      h("td.wide", fault?.[1] ?? (cell ? cell.differs.length > 0 && `≠ ${cell.differs.join(", ")}` : short(Object.entries(pins).map((pin) => pin.join("")).join(", ")) || trace.label)),
    ];
  });
  return section("Points", h("div.cards", table([overReleases ? "Release" : "Commit", `${metric}#`, "Step#", "Measured", overReleases ? "Remarks" : "Stack"], rows, overReleases ? 100 : 12)));
}

function caseRows(all, metrics) {
  const packages = distinct(all.known_conditions.flatMap((each) => Object.keys(each.versions)));
  return [
    ["benchmark", "params", "started", "commit", "dirty", "benchmark_version", "pins", ...packages, "status", "reason", "noisy", ...metrics],
    ...all.started.map((started, point) => {
      const { dirty, benchmark_version: version, pins, versions } = all.known_conditions[all.conditions[point]];
      return [
        all.benchmark, assignments(all.params), dateOf(started).toISOString(), all.commits[point], dirty, version,
        Object.entries(pins).map((pin) => pin.join("")).join(","), ...packages.map((name) => versions[name]),
        ...(all.faults[point] ?? ["ok", ""]), metrics.filter((name) => isNoisy(all.columns[name], point)).join(" "), ...metrics.map((name) => all.columns[name].values[point]),
      ];
    }),
  ];
}
