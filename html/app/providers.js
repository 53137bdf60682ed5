// The providers of one benchmark, or the values of another parameter, against size, from each case's latest point.
"use strict";

pages.set("providers", (query) => {
  const groups = [...groupBy(site.index.cases, (each) => each.benchmark)].filter(([, cases]) => comparable(cases).length);
  if (!groups.length) {
    return [h("h1", "Providers"), h("p", "No benchmark with providers has been measured yet."), command("tunewatch run -b SwiGLU --param seq=1024,2048,4096\ntunewatch publish")];
  }
  const names = groups.map(([name]) => name).sort();
  const withSeveral = groups.filter(([, cases]) => splitParams(cases).varied.includes("provider")).map(([name]) => name).sort();
  const benchmark = choose(query.benchmark, names, withSeveral);
  const every = new Map(groups).get(benchmark);
  const machines = [...site.machines.keys()].filter((id) => every.some((each) => each.machine === id));
  const machine = choose(query.machine, machines);
  const here = every.filter((each) => each.machine === machine);
  const by = choose(query.by, comparable(every));
  const { size, sizes, filters, cases } = narrowed(here, by, query);
  const nameOf = (each) => String(each.params[by]);
  const providers = distinct(cases.map(nameOf)).sort();
  const baseline = choose(query.baseline, providers, site.index.baselines);
  const clocks = ["device_time", "time"].filter((name) => cases.some((each) => each.latest[name]));
  const clock = choose(query.clock, clocks) ?? "time";
  const order = (each) => [each.params[size] ?? 0, nameOf(each) === baseline ? -1 : providers.indexOf(nameOf(each))];
  const rows = cases.sort((one, other) => order(one)[0] - order(other)[0] || order(one)[1] - order(other)[1]).map((each) =>
    ({ name: nameOf(each), ...providerRow(each, cases.find((other) => nameOf(other) === baseline && other.params[size] === each.params[size]), clock) }));
  const columns = ["time", "memory", "tokens", "flops", "share", "speedUp", "memorySaved"];
  const csvRows = () => [
    ["benchmark", "params", "status", "noisy", "no_time", clock, "peak_memory", "tokens_per_second", "flops_per_second", "share_of_peak", "speed_up", "memory_saved"],
    ...rows.map((row) => [benchmark, assignments(row.subject.params), row.subject.fault?.[0] ?? "ok", row.noisy || row.noisyGain, row.subject.untimed, ...columns.map((name) => row[name])]),
  ];
  const reset = Object.fromEntries(Object.keys(query).filter((name) => name !== "machine").map((name) => [name, null]));
  return [
    h("h1", `Providers of ${benchmark}`),
    note(`${assignments(cases[0].params, splitParams(cases).shared.filter((name) => name !== by))} on ${machineName(site.machines.get(machine))}`),
    h("div.controls", selector("Benchmark", "benchmark", names, benchmark, reset), machineSelector(machines, machine), selector("Compare", "by", comparable(every), by, { baseline: null }), selector("Against", "size", sizes, size), filters,
      selector("Baseline", "baseline", providers, baseline), selector("Clock", "clock", clocks, clock), csvButton(benchmark, csvRows)),
    providerCharts(rows, providers, { by, size, clock }),
    providerTable(rows, { by, size, clock }),
    peakNote(site.machines.get(machine), rows),
  ];
});

/** List the parameters whose values can be set side by side. The provider leads, if there are several. */
function comparable(cases) {
  const named = splitParams(cases).varied.filter((name) => cases.some((each) => typeof each.params[name] !== "number"));
  const provider = cases.some((each) => "provider" in each.params) ? ["provider"] : [];
  return distinct(named.includes("provider") ? [...provider, ...named] : [...named, ...provider]);
}

/** Take one parameter as the size, and give each other that varies a filter of its own. */
function narrowed(every, by, query) {
  const varied = splitParams(every).varied.filter((name) => name !== by);
  const valuesOf = (cases, name) => distinct(cases.map((each) => String(each.params[name]))).sort((one, other) => one.localeCompare(other, "en", { numeric: true }));
  const sizes = varied.filter((name) => every.every((each) => typeof each.params[name] === "number")).sort((one, other) => valuesOf(every, other).length - valuesOf(every, one).length);
  const size = choose(query.size, sizes);
  let cases = every;
  const filters = varied.filter((name) => name !== size).map((name) => {
    const values = valuesOf(cases, name);
    const having = (value) => cases.filter((each) => String(each.params[name]) === value);
    const fullest = [...values].sort((one, other) => having(other).length - having(one).length || (other === "full") - (one === "full"));
    const value = choose(query[`p.${name}`], fullest);
    cases = having(value);
    return selector(name, `p.${name}`, values, value);
  });
  return { size, sizes, filters, cases };
}

function providerRow(subject, base, clock) {
  const value = (each, metric) => each?.latest[metric]?.[0];
  const over = (amount, per) => (amount != null && per ? amount / per : null);
  const peaks = site.machines.get(subject.machine).peak_flops;
  const flops = over(value(subject, "flops") || null, value(subject, clock));
  const noisy = Boolean(subject.latest[clock]?.[2]);
  const memory = base !== subject ? over(value(subject, "peak_memory"), value(base, "peak_memory")) : null;
  return {
    subject, flops, noisy,
    noisyGain: base !== subject && Boolean(value(subject, clock)) && (noisy || Boolean(base?.latest[clock]?.[2])),
    time: value(subject, clock),
    memory: value(subject, "peak_memory"),
    tokens: over(subject.tokens, value(subject, clock)),
    share: over(flops, peaks[subject.params.dtype ?? subject.params.weights] ?? Math.max(0, ...Object.values(peaks))),
    speedUp: base !== subject ? over(value(base, clock), value(subject, clock)) : null,
    memorySaved: memory == null ? null : 1 - memory,
    isBaseline: base === subject,
    apart: Boolean(base) && !subject.fault && base.conditions !== subject.conditions,
  };
}

function providerCharts(rows, providers, { by, size, clock }) {
  const sizes = distinct(rows.map((row) => row.subject.params[size]));
  const figures = [["time", clock, "s"], ["memory", "peak_memory", "bytes"], ["tokens", "Throughput", "tokens/s"]].filter(([name]) => rows.some((row) => row[name] != null));
  const valuesOf = (provider, name) => sizes.map((each) => rows.find((row) => row.name === provider && row.subject.params[size] === each)?.[name] ?? null);
  return h("div.figures", figures.map(([name, title, unit]) => {
    const series = providers.map((provider) => ({ label: provider, colour: by === "provider" ? providerColour(provider) : null, values: valuesOf(provider, name), noisy: name === "memory" ? [] : valuesOf(provider, "noisy") }));
    const plan = { x: sizes.map((_, n) => n), xLabel: (n) => String(sizes[n]), xTitle: size, series, unit, title, fromZero: true, height: 240 };
    return h("figure", h("figcaption", title), sizes.length > 1 ? chart(plan) : bars(series, unit));
  }));
}

/** Draw the providers at a single size, where a line would be a dot. */
function bars(series, unit) {
  const largest = Math.max(...series.map((each) => each.values[0] ?? 0)) || 1;
  return h("div.bars", series.map((each, n) => [
    h("span", each.label),
    h("svg", { viewBox: "0 0 100 10", preserveAspectRatio: "none", "aria-hidden": "true" }, h("rect", { width: (100 * (each.values[0] ?? 0)) / largest, height: 10, fill: colourOf(each, n) })),
    h("span.number", figure(each.values[0], unit, each.noisy[0])),
  ]));
}

function providerTable(rows, { by, size, clock }) {
  const gain = (value, text, even) => value != null && h(`span.delta.${Math.abs(value - even) < 0.02 ? "" : value > even ? "good" : "bad"}`, text);
  return h("div.cards", table([...(size ? [`${size}#`] : []), by === "provider" ? "Provider" : by, `${clock}#`, "Speed-up#", "peak_memory#", "Saved#", "Throughput#", "Rate#", "Of peak#"], rows.map(({ subject, ...row }) => [
    ...(size ? [String(subject.params[size])] : []),
    [h("a", { href: link("case", { id: subject.id, metric: clock, providers: 1 }) }, row.name), row.apart && h("span", { title: "Not on the baseline's commit and stack" }, " ≠")],
    ...(subject.fault ? [h("td.wide", { colspan: 7 }, badge(subject.fault[0]), " ", subject.fault[1])] : [
      ...(row.time == null && subject.untimed ? [h("td.untimed", { colspan: 2 }, noTime(subject.untimed))] : [
        figure(row.time, "s", row.noisy),
        row.isBaseline ? "baseline" : row.speedUp != null && gain(row.speedUp, `${row.noisyGain ? "~" : ""}${times(row.speedUp)}`, 1),
      ]),
      human(row.memory, "bytes"),
      gain(row.memorySaved, `${Math.round(100 * row.memorySaved)}%`.replace("-", "−"), 0),
      figure(row.tokens, "tokens/s", row.noisy), figure(row.flops, "FLOP/s", row.noisy), figure(row.share, "share", row.noisy),
    ]),
  ])));
}

function peakNote({ peak_flops: peaks }, rows) {
  const measured = Object.entries(peaks).map(([dtype, peak]) => `${human(peak, "FLOP/s")} in ${dtype}`).join(", ");
  return note(measured && `The peak is the best that this machine has shown on a large matrix product: ${measured}. `,
    "The rate leaves out the work inside custom kernels.", rows.some((row) => row.apart) && " ≠ marks a point of another commit or stack than the baseline's.", rows.some((row) => row.noisy) && ` ${NOISY}`);
}
