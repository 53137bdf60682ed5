// A grid of cases against one package's releases.
"use strict";

pages.set("releases", async (query) => {
  const { grids } = site.index;
  const names = Object.keys(grids).sort((one, other) => grids[other].versions.length - grids[one].versions.length);
  if (!names.length) {
    return [h("h1", "Releases"), h("p", "No package has been measured in more than one release yet."), command("tunewatch sweep peft 0.18.0..\ntunewatch publish")];
  }
  const name = choose(query.package, names);
  const grid = await loadPart(grids[name].file);
  const every = Object.keys(grid).map((id) => site.cases.get(id));
  const machines = [...site.machines.keys()].filter((id) => every.some((each) => each.machine === id));
  const releasesOn = (id) => distinct(every.filter((each) => each.machine === id).flatMap((each) => grid[each.id].map((cell) => cell.version))).length;
  const machine = choose(query.machine, machines, [...machines].sort((one, other) => releasesOn(other) - releasesOn(one)));
  const cases = every.filter((each) => each.machine === machine);
  const cells = cases.flatMap((each) => grid[each.id]);
  const metrics = inMetricOrder(distinct(cells.flatMap((cell) => Object.keys(cell.values))));
  const moving = LEADING_METRICS.filter((metric) => cells.some((cell) => cell.steps[metric]));
  const metric = choose(query.metric, metrics, [...moving, ...LEADING_METRICS]);
  const versions = grids[name].versions.filter((version) => cells.some((cell) => cell.version === version));
  const onlyChanged = query.changed === "1";
  const chosen = (search) => cases.filter((each) => caseMatches(search, each) && (!onlyChanged || grid[each.id].some((cell) => cell.fault || cell.steps[metric])));
  const results = h("div");
  const search = searchBox(results, (text) => releaseGrid(chosen(text), grid, { name, versions, metric }));
  const rows = () => [
    ["benchmark", "params", name, "status", "reason", "differs", "noisy", ...metrics],
    ...chosen(route().query.q).flatMap((each) => grid[each.id].map((cell) =>
      [each.benchmark, assignments(each.params), cell.version, ...(cell.fault ?? ["ok", ""]), cell.differs.join("; "), cell.noisy?.join(" "), ...metrics.map((one) => cell.values[one])])),
  ];
  return [
    h("h1", `Releases of ${name}`),
    h("div.controls", selector("Package", "package", names, name), machineSelector(machines, machine), selector("Metric", "metric", metrics, metric), search,
      checkbox("Only cases that change", "changed", onlyChanged), csvButton(name, rows)),
    note(`${metric ?? "Status"} on ${machineName(site.machines.get(machine))}. ▲ and ▼ mark a step from the last release that ran. A cell stays tinted while it is a tenth or more from the row's first. ≠ says that something else differs too.`,
      isWallTime(metric) && " Wall times that were measured apart may differ by chance, hence the ?.", cells.some((cell) => cell.noisy?.includes(metric)) && ` ${NOISY}`,
      isClock(metric) && distinct(cells.map((cell) => cell.untimed)).filter(Boolean).map((why) => ` Where there is no time, ${why}.`)),
    results,
  ];
});

const isWallTime = (metric) => unitOf(metric) === "s" && metric !== "device_time";

function releaseGrid(cases, grid, view) {
  if (!cases.length) return note("No case matches.");
  const rows = [...groupBy(cases, (each) => each.benchmark)].sort().flatMap(([benchmark, group]) => {
    const { varied, shared } = splitParams(group);
    const label = (each) => assignments(each.params, varied) || benchmark;
    return [
      h("tr.group", h("th", { colspan: view.versions.length + 1, scope: "rowgroup" }, h("span", benchmark, " ", h("span.params", assignments(group[0].params, shared))))),
      ...group.sort((one, other) => label(one).localeCompare(label(other), "en", { numeric: true })).map((each) => () => h("tr",
        h("th", { scope: "row" }, h("a", { href: link("case", { id: each.id, metric: view.metric, x: `releases:${view.name}` }) }, label(each))),
        view.versions.map((version) => releaseCell(each, grid[each.id], version, view)))),
    ];
  });
  const faults = cases.flatMap((each) => grid[each.id].filter((cell) => cell.fault).map((cell) => ({ ...cell, subject: each })));
  return [h("div.grid", table(["Case", ...view.versions], rows, 150)), faults.length > 0 && releaseFaults(faults)];
}

function releaseCell(subject, row, version, { name, metric }) {
  const cell = row.find((each) => each.version === version);
  if (!cell) return h("td.empty", { title: "Not measured" }, "·");
  const [value, step] = [cell.values[metric], cell.steps[metric]];
  const first = row.find((each) => each.values[metric] != null)?.values[metric];
  const hasStepped = row.slice(0, row.indexOf(cell)).some((each) => each.steps[metric]);
  const tone = (old) => (isWorse(metric, old, value) ? "bad" : "good");
  const shade = cell.fault ? "fault" : step ? `${tone(step[1])}.step` : hasStepped && Math.abs(value - first) > first / 10 ? tone(first) : "";
  const isUntimed = isClock(metric) && cell.untimed;
  const title = [isUntimed, cell.fault && faultText(cell.fault), step && `From ${human(step[1], unitOf(metric))} in ${step[0]}`, cell.differs.length && `Measured with ${cell.differs.join(", ")}`];
  return h(`td.${shade}`,
    h("a", { href: link("case", { id: subject.id, metric, x: `releases:${name}`, point: cell.record }), title: title.filter(Boolean).join("\n") || null },
      cell.fault ? badge(cell.fault[0]) : [step && delta(metric, step[1], value), h("span", isUntimed ? "no time" : figure(value, unitOf(metric), cell.noisy?.includes(metric)), step && isWallTime(metric) && " ?")],
      cell.differs.length > 0 && " ≠"));
}

function releaseFaults(faults) {
  const rows = [...groupBy(faults, (each) => faultText(each.fault)).values()].map((group) => [
    badge(group[0].fault[0]),
    distinct(group.map((each) => each.version)).join(", "),
    [caseName(group[0].subject), distinct(group.map((each) => each.subject)).length > 1 && ` and ${distinct(group.map((each) => each.subject)).length - 1} more`],
    h("td.wide", group[0].fault[1]),
  ]);
  return section("What did not run", h("div.cards", table(["Status", "Releases", "Case", "Reason"], rows, 20)));
}
