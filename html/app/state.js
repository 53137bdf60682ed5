// The data, and the address. All that a view shows follows from those two.
"use strict";

const site = { index: null, cases: new Map(), machines: new Map() };
const pages = new Map();

// Each data file is a script that calls this.
window.tunewatch = { receive: (script, data) => (script.received = data) };
const loading = new Map();

function loadScript(address) {
  if (!loading.has(address)) {
    const script = h("script", { src: address });
    loading.set(address, new Promise((resolve, reject) => {
      script.onload = () => resolve(script.received);
      script.onerror = () => reject(new Error("A data file is missing. The site may have been published again: reload it."));
      document.head.append(script);
    }));
  }
  return loading.get(address);
}

const bytesOf = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
const inflate = (base64) => new Response(new Blob([bytesOf(base64)]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
const parts = new Map();

function loadPart(name) {
  if (!parts.has(name)) parts.set(name, loadScript(`data/parts/${name}.js`).then(inflate));
  return parts.get(name);
}

async function loadIndex() {
  site.index = await loadScript("data/index.js");
  site.cases = new Map(site.index.cases.map((each) => [each.id, each]));
  site.colours = new Map(site.index.colours);
  site.machines = new Map(site.index.machines.map((each) => [each.id, each]));
}

function route() {
  const [, page, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { page, query: Object.fromEntries(new URLSearchParams(query)) };
}

function link(page, query = {}) {
  const text = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null && value !== ""));
  return `#/${page}${text.size ? `?${text}` : ""}`;
}

/** Return the address of this view with some of its choices changed. */
const linkHere = (changes) => link(route().page, { ...route().query, ...changes });

/** Go to that view. A run of key presses on one `control` is one step in the browser's history. */
function go(changes, control = null) {
  const isSameRun = control && history.state?.control === control;
  history[isSameRun ? "replaceState" : "pushState"]({ control }, "", linkHere(changes));
  draw();
}

/** Return the colour's number of a provider, which is the same on every page. */
const providerColour = (name) => site.colours.get(String(name)) ?? 0;

/** Return the wanted choice if it exists, or else the first preferred one that does. */
const choose = (wanted, choices, preferred = []) =>
  [wanted, ...preferred].find((each) => choices.includes(each)) ?? choices[0];

const unitOf = (metric) => site.index.metrics[metric]?.unit ?? "";
const isWorse = (metric, old, next) => next > old !== Boolean(site.index.metrics[metric]?.higher_is_better);
const inMetricOrder = (names) => Object.keys(site.index.metrics).filter((name) => names.includes(name));
const LEADING_METRICS = ["device_time", "time", "peak_memory"];
const commitLink = (commit) => outside(site.index.commit_url && site.index.commit_url + commit, short(commit));

/** Say whether every word of the search occurs in these texts. */
function matches(search, ...texts) {
  const haystack = texts.join(" ").toLowerCase();
  return (search ?? "").toLowerCase().split(/[\s,]+/).every((word) => haystack.includes(word));
}

const caseMatches = (search, each) =>
  !search || matches(search, each.benchmark, assignments(each.params), each.fault?.[0] ?? "");
