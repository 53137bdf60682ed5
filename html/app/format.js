// Numbers, dates and names as people read them.
"use strict";

const SCALES = new Map([
  ["s", [[1, "s"], [1e-3, "ms"], [1e-6, "µs"], [1e-9, "ns"]]],
  ["bytes", [[2 ** 30, "GiB"], [2 ** 20, "MiB"], [2 ** 10, "KiB"], [1, "B"]]],
  ["FLOP", [[1e12, "TFLOP"], [1e9, "GFLOP"], [1e6, "MFLOP"], [1e3, "kFLOP"], [1, "FLOP"]]],
  ["FLOP/s", [[1e12, "TFLOP/s"], [1e9, "GFLOP/s"], [1e6, "MFLOP/s"], [1, "FLOP/s"]]],
  ["J", [[1e3, "kJ"], [1, "J"], [1e-3, "mJ"], [1e-6, "µJ"]]],
  ["tokens/s", [[1e6, "M tok/s"], [1e3, "k tok/s"], [1, "tok/s"]]],
]);

function scaleOf(value, unit) {
  const scales = SCALES.get(unit) ?? [[1, unit]];
  return scales.find(([factor]) => Math.abs(value) >= factor) ?? scales.at(-1);
}

function human(value, unit) {
  if (value == null) return "–";
  if (value === 0) return "0";
  if (unit === "ratio") return value.toExponential(1);
  if (unit === "count") return Math.round(value).toLocaleString("en");
  if (unit === "share") return `${(100 * value).toFixed(value < 0.1 ? 1 : 0)}%`;
  const [factor, name] = scaleOf(value, unit);
  const scaled = value / factor;
  const whole = Math.abs(scaled) >= 99.95 || name === "B";
  return `${whole ? Math.round(scaled).toLocaleString("en") : scaled.toPrecision(3)} ${name}`.trim();
}

/** Format a ratio of new to old as a change. There is no ratio to an old value of zero. */
function relative(ratio) {
  if (ratio == null || !Number.isFinite(ratio)) return "from 0";
  if (ratio >= 2) return `${ratio < 100 ? ratio.toPrecision(3) : Math.round(ratio)}×`;
  const percent = Math.abs(100 * (ratio - 1));
  return `${ratio < 1 ? "−" : "+"}${percent.toFixed(percent < 10 ? 1 : 0)}%`;
}

/** Format a factor with two decimals, or with two digits if it is too small for that. */
const times = (factor) => `${factor >= 0.1 ? factor.toFixed(2) : factor.toPrecision(2)}×`;

/** Format a moment, which is ISO text or seconds since 1970. */
const dateOf = (moment) => new Date(typeof moment === "number" ? 1000 * moment : moment);
const stamp = (moment) => `${dateOf(moment).toISOString().slice(0, 16).replace("T", " ")} UTC`;

function ago(moment) {
  const minutes = Math.max(0, (Date.now() - dateOf(moment)) / 60000);
  const [size, unit] = [[1440, "day"], [60, "hour"]].find(([each]) => minutes >= each) ?? [1, "minute"];
  const text = minutes < 1 ? "just now" : `${count(Math.floor(minutes / size), unit)} ago`;
  return h("time", { datetime: dateOf(moment).toISOString(), title: stamp(moment) }, text);
}

const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const short = (text) => String(text ?? "").replace(/\b([0-9a-f]{8})[0-9a-f]{32}\b/g, "$1");
const arrow = (old, next) => (old === next ? next : `${old} → ${next}`);
const statusText = (status) => status.replaceAll("_", " ");
const faultText = ([status, reason]) => `${statusText(status)}: ${reason}`;

/** Name a machine by its card, and by whatever tells it from others with the same card. */
function machineName(machine) {
  const details = { driver: `driver ${machine.driver}`, cpu: machine.cpu, threads: count(machine.threads, "thread") };
  if (!machine.gpu) return `${details.cpu}, ${details.threads}`;
  const alike = site.index.machines.filter((each) => each.gpu === machine.gpu);
  const telling = Object.keys(details).filter((field) => alike.some((each) => each[field] !== machine[field]));
  return [machine.gpu, ...telling.map((field) => details[field])].join(", ");
}

const assignments = (params, names = Object.keys(params)) =>
  names.filter((name) => Object.hasOwn(params, name)).map((name) => `${name}=${params[name]}`).join(", ");

/** Split the parameters into those that tell these cases apart, and the others. */
function splitParams(cases) {
  const names = distinct(cases.flatMap((each) => Object.keys(each.params)));
  const varied = names.filter((name) => cases.some((each) => each.params[name] !== cases[0].params[name]));
  return { varied, shared: names.filter((name) => !varied.includes(name)) };
}

/** A cell that a spreadsheet would run as a formula begins with an apostrophe. */
function csv(rows) {
  const cell = (value) => {
    const text = typeof value === "string" && /^\s*[=+\-@]|^[\t\r]/.test(value) ? `'${value}` : String(value ?? "");
    return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
  };
  return rows.map((row) => `${row.map(cell).join(",")}\r\n`).join("");
}
