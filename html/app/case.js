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
  const view = { axis, metric, others: query.others === "1", fromZero: query.zero !== "0" };
  const traces = tracesOf(cases, view);
  const point = /^\d+$/.test(query.point) && query.point < data.table.files.length ? Number(query.point) : null;
  const hasOthers = !axis.startsWith("releases:") && lineTraces(data, metric, true).length > lineTraces(data, metric, false).length;
  const changes = site.index.changes.filter((each) => each.cases.includes(subject.id));
  return [
    h("h1", subject.benchmark),
    note([assignments(subject.params), `on ${machineName(data.table.machine)}`].filter(Boolean).join(" ")),
    h("div.controls",
      selector("Metric", "metric", metrics, metric),
      selector("Over", "x", axes, axis),
      peers.length > 0 && checkbox("Other providers", "providers", overlaid),
      hasOthers && checkbox("Other stacks", "others", view.others),
      checkbox("From zero", "zero", view.fromZero),
      csvButton(subject.benchmark, () => caseRows(data.table, metrics))),
    traces.length ? caseChart(traces, view, subject, point) : note(`No point has ${metric}.`),
    note(site.index.metrics[metric]?.meaning && `${metric}: ${site.index.metrics[metric].meaning}. `, "Bands are 95% intervals. Click a point, or use the arrow keys; drag to zoom.",
      traces.some((trace) => trace.cells?.some((cell) => cell.differs.length)) && " At a hollow point, something else differs too."),
    point != null && (await pointSection(data.table, point, metric)),
    changes.length > 0 && section("Confirmed changes", changesTable(changes)),
    pointsSection(traces.filter((trace) => trace.subject === subject), view),
  ];
});

function providersBeside(subject) {
  const rest = (each) => JSON.stringify({ ...each.params, provider: null });
  const isPeer = (each) => each.benchmark === subject.benchmark && each.machine === subject.machine && each !== subject && rest(each) === rest(subject);
  return "provider" in subject.params ? site.index.cases.filter(isPeer).slice(0, MOST_PROVIDERS - 1) : [];
}

function caseChart(traces, { axis, metric, fromZero }, subject, point) {
  const { x, xLabel, slots } = layOut(traces, axis);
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
    onPick: (n, slot) => go({ id: traces[n].subject.id, x: axis, metric, point: traces[n].points[slots[n].indexOf(slot)] }),
    x, xLabel, marks, fromZero, unit: unitOf(metric),
  });
}

function pointsSection(traces, { axis, metric }) {
  const overReleases = axis.startsWith("releases:");
  const points = traces.flatMap((trace) => trace.points.map((point, n) => ({ trace, point, cell: trace.cells?.[n] })));
  const when = ({ trace, point }) => trace.data.table.started[point];
  const rows = (axis === "dates" ? points.sort((one, other) => when(other) - when(one)) : points.reverse()).map(({ trace, point, cell }) => () => {
    const { table: all } = trace.data;
    const [step, fault] = [trace.steps.find((each) => each.point === point), all.faults[point]];
    const { pins } = all.known_conditions[all.conditions[point]];
    return [
      h("a", { href: linkHere({ point }) }, cell?.version ?? (short(all.commits[point]) || "no commit")),
      fault ? badge(fault[0]) : human(all.columns[metric]?.values[point], unitOf(metric)),
      step && delta(metric, step.old, step.new),
      stamp(all.started[point]),
      h("td.wide", fault?.[1] ?? (cell ? cell.differs.length > 0 && `≠ ${cell.differs.join(", ")}` : short(Object.entries(pins).map((pin) => pin.join("")).join(", ")) || trace.label)),
    ];
  });
  return section("Points", h("div.cards", table([overReleases ? "Release" : "Commit", `${metric}#`, "Step#", "Measured", overReleases ? "Remarks" : "Stack"], rows, 12)));
}

function caseRows(all, metrics) {
  const packages = distinct(all.known_conditions.flatMap((each) => Object.keys(each.versions)));
  return [
    ["benchmark", "params", "started", "commit", "dirty", "benchmark_version", "pins", ...packages, "status", "reason", ...metrics],
    ...all.started.map((started, point) => {
      const { dirty, benchmark_version: version, pins, versions } = all.known_conditions[all.conditions[point]];
      return [
        all.benchmark, assignments(all.params), dateOf(started).toISOString(), all.commits[point], dirty, version,
        Object.entries(pins).map((pin) => pin.join("")).join(","), ...packages.map((name) => versions[name]),
        ...(all.faults[point] ?? ["ok", ""]), ...metrics.map((name) => all.columns[name].values[point]),
      ];
    }),
  ];
}
