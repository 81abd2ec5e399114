// Names and errors come from databases, so they reach the page only as text nodes.

/**
 * @typedef {{system: string, place: string | null}} End
 * @typedef {{problem: string, remedy: string | null}} Problem
 * @typedef {{table: string, rows: number, share: number}} Copy
 * @typedef {{time: number, rows: number, rate: number, lag: number}} Sample
 * @typedef {{element: HTMLDetailsElement, samples: Sample[], state: string}} Card
 *
 * @typedef {object} Pipeline
 * @property {string} name
 * @property {string} state
 * @property {boolean} is_healthy
 * @property {End} source
 * @property {string[]} transforms
 * @property {End} sink
 * @property {number} copied_rows
 * @property {number} changes
 * @property {number} lag_seconds
 * @property {number | null} held_bytes
 * @property {number | null} room_bytes
 * @property {number | null} room_seconds
 * @property {Copy[]} copies
 * @property {number} more_copies
 * @property {(Problem & {time_ms: number, is_over: boolean}) | null} error
 * @property {Problem[]} obstacles
 */

const PAUSE_MS = 1000;
const PATIENCE_MS = 5000;
const CHART_MS = 120_000;
/** Rows count when they commit, so the rate of a single second would jump. */
const RATE_MS = 5000;
/** A copy commits whole parts. */
const COPY_RATE_MS = 30_000;
/** With more pipelines, only those in trouble start unfolded. */
const MOST_UNFOLDED = 6;
/** @type {Record<string, string>} */
const TONES = {
  starting: "busy",
  copying: "busy",
  indexing: "busy",
  streaming: "good",
  retrying: "warn",
  stuck: "bad",
  failed: "bad",
};

/** @type {Map<string, Card>} */
const cards = new Map();
const list = part(document, "#pipelines");
const filter = /** @type {HTMLInputElement} */ (part(document, "#filter"));

/** @type {(parent: ParentNode, selector: string) => HTMLElement} */
function part(parent, selector) {
  return /** @type {HTMLElement} */ (parent.querySelector(selector));
}

/** @type {(tag: string, ...children: (Node | string)[]) => HTMLElement} */
function make(tag, ...children) {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
}

/**
 * Leaves what has not changed alone, so that a remedy stays selected while it is copied.
 * @type {(parent: HTMLElement, ...children: (Node | string)[]) => void}
 */
function fill(parent, ...children) {
  const next = /** @type {HTMLElement} */ (parent.cloneNode());
  next.append(...children);
  if (!next.isEqualNode(parent)) parent.replaceChildren(...next.childNodes);
}

/** @type {(number: number) => string} */
function count(number) {
  return number.toLocaleString("en", { maximumFractionDigits: number < 10 ? 1 : 0 });
}

/** @type {(number: number, units: [string, number][]) => string} */
function scaled(number, units) {
  const [unit, size] = units.findLast(([, size]) => number >= size) ?? units[0];
  return `${count(number / size)} ${unit}`;
}

/** @type {(number: number) => string} */
function bytes(number) {
  return scaled(
    number,
    ["B", "KiB", "MiB", "GiB", "TiB"].map((unit, n) => [unit, 1024 ** n]),
  );
}

/** @type {(seconds: number) => string} */
function duration(seconds) {
  return scaled(seconds, [
    ["s", 1],
    ["min", 60],
    ["h", 3600],
    ["days", 86_400],
  ]);
}

/** @type {(rate: number) => string} */
function perSecond(rate) {
  return `${count(rate)} rows/s`;
}

/** @type {(pipeline: Pipeline) => HTMLElement[]} */
function route({ source, transforms, sink }) {
  /** @type {(end: End) => HTMLElement} */
  const end = ({ system, place }) => make("span", make("b", system), " ", place ?? "");
  const stops = [end(source), ...transforms.map((name) => make("span", name)), end(sink)];
  return source.system ? stops.map((stop) => make("li", stop)) : [];
}

/** @type {(title: string, tone: string, problem: Problem) => HTMLElement} */
function problem(title, tone, { problem, remedy }) {
  const item = make("li", make("p", make("b", title), " ", problem));
  if (remedy) item.append(make("p", make("b", "Remedy:"), " ", remedy));
  item.dataset.tone = tone;
  return item;
}

/** @type {(pipeline: Pipeline) => HTMLElement[]} */
function problems({ error, obstacles, state }) {
  const items = obstacles.map((obstacle) => problem("Obstacle:", "warn", obstacle));
  if (error?.is_over) {
    const time = new Date(error.time_ms).toLocaleString();
    items.unshift(problem(`Last error, ${time}:`, "plain", error));
  } else if (error) {
    const waiting = state === "retrying" ? "none may be needed: it tries again by itself" : null;
    items.unshift(problem("Error:", TONES[state], { ...error, remedy: error.remedy ?? waiting }));
  }
  if (state === "stuck") {
    const remedy = "look for locks and long transactions in the sink and the source";
    items.unshift(problem("Stuck:", "bad", { problem: "nothing has moved for a minute", remedy }));
  }
  return items;
}

/** @type {(pipeline: Pipeline) => HTMLElement[]} */
function figures(pipeline) {
  /** @type {[string, number | null, (number: number) => string][]} */
  const all = [
    ["Copied rows", pipeline.copied_rows, count],
    ["Changes", pipeline.changes, count],
    ["Log held on the source", pipeline.held_bytes, bytes],
    ["Room left", pipeline.room_bytes, bytes],
    ["Position expires in", pipeline.room_seconds, duration],
  ];
  return all.flatMap(([title, number, spell]) =>
    number === null ? [] : make("div", make("dt", title), make("dd", spell(number))),
  );
}

/** @type {(pipeline: Pipeline) => HTMLElement[]} */
function copies(pipeline) {
  const items = pipeline.copies.map(({ table, rows, share }) => {
    const bar = Object.assign(make("progress"), { value: share, ariaLabel: table });
    const done = make("small", `${Math.floor(100 * share)}%, ${count(rows)} rows`);
    return make("li", make("span", table), bar, done);
  });
  const more = `and ${count(pipeline.more_copies)} more tables`;
  return pipeline.more_copies ? [...items, make("li", more)] : items;
}

/** @type {(card: Card, key: "rate" | "lag", spell: (number: number) => string) => void} */
function chart({ element, samples }, key, spell) {
  const figure = part(element, `.${key}`);
  const last = samples[samples.length - 1];
  const peak = Math.max(...samples.map((sample) => sample[key]));
  /** @type {(sample: Sample) => number} */
  const x = (sample) => 300 * (1 - (last.time - sample.time) / CHART_MS);
  const points = samples.map((it) => `${x(it)},${58 - (54 * it[key]) / Math.max(peak, 1)}`);
  part(figure, ".line").setAttribute("d", `M${points.join("L")}`);
  part(figure, ".area").setAttribute("d", `M${points.join("L")}V60H${x(samples[0])}Z`);
  fill(part(figure, "b"), spell(last[key]));
  fill(part(figure, ".peak"), `peak in 2 min: ${spell(peak)}`);
}

/** @type {(card: Card, pipeline: Pipeline, time: number) => Sample} */
function sample(card, pipeline, time) {
  const rows = pipeline.copied_rows + pipeline.changes;
  // After a restart the counts begin again.
  card.samples = card.samples.filter((it) => it.time > time - CHART_MS && it.rows <= rows);
  const since = time - (pipeline.state === "copying" ? COPY_RATE_MS : RATE_MS);
  const base = card.samples.findLast((it) => it.time <= since) ?? card.samples[0];
  const rate = base ? (1000 * (rows - base.rows)) / Math.max(time - base.time, 1) : 0;
  const latest = { time, rows, rate, lag: pipeline.lag_seconds };
  card.samples.push(latest);
  return latest;
}

/** @type {(card: Card, pipeline: Pipeline, time: number) => void} */
function draw(card, pipeline, time) {
  const { element } = card;
  const { rate, lag } = sample(card, pipeline, time);
  card.state = pipeline.state;
  element.dataset.tone = TONES[pipeline.state] ?? "plain";
  fill(part(element, ".name"), pipeline.name);
  fill(part(element, ".state"), pipeline.state);
  fill(part(element, ".brief"), `${perSecond(rate)}, lag ${duration(lag)}`);
  fill(part(element, ".route"), ...route(pipeline));
  fill(part(element, ".problems"), ...problems(pipeline));
  fill(part(element, ".figures"), ...figures(pipeline));
  fill(part(element, ".copies"), ...copies(pipeline));
  chart(card, "rate", perSecond);
  chart(card, "lag", duration);
}

/** @type {(pipelines: Pipeline[], time: number) => void} */
function drawAll(pipelines, time) {
  const names = new Set(pipelines.map((pipeline) => pipeline.name));
  for (const [name, card] of cards) {
    if (names.has(name)) continue;
    card.element.remove();
    cards.delete(name);
  }
  pipelines.forEach((pipeline, place) => {
    let card = cards.get(pipeline.name);
    if (!card) {
      const template = /** @type {HTMLTemplateElement} */ (part(document, "#pipeline"));
      const copy = part(template.content, "details").cloneNode(true);
      card = { element: /** @type {HTMLDetailsElement} */ (copy), samples: [], state: "" };
      card.element.open = pipelines.length <= MOST_UNFOLDED || !pipeline.is_healthy;
      cards.set(pipeline.name, card);
      list.insertBefore(card.element, list.children[place] ?? null);
    }
    draw(card, pipeline, time);
  });
  applyFilter();
}

/** @type {() => void} */
function applyFilter() {
  const wanted = filter.value.trim().toLowerCase();
  for (const [name, { element, state }] of cards) {
    element.hidden = !`${name} ${state}`.toLowerCase().includes(wanted);
  }
}

/** @type {(text: string, tone: string) => void} */
function announce(text, tone) {
  const verdict = part(document, "#verdict");
  fill(verdict, text);
  verdict.dataset.tone = tone;
  document.title = `Rowtide: ${text}`;
}

/** @type {() => Promise<void>} */
async function refresh() {
  // Unlike the document's own address, this one holds no login, which `fetch` would refuse.
  const address = `${location.origin}${location.pathname}/pipelines`;
  const reply = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
  /** @type {{version: string, now_ms: number, pipelines: Pipeline[]}} */
  const { version, now_ms, pipelines } = await reply.json();
  fill(part(document, "#version"), version);
  drawAll(pipelines, now_ms);
  const ill = pipelines.filter((pipeline) => !pipeline.is_healthy).length;
  if (pipelines.length === 0) announce("No pipeline runs here", "plain");
  else if (ill === 0) announce(`${pipelines.length} of ${pipelines.length} healthy`, "good");
  else announce(`${ill} of ${pipelines.length} in trouble`, "bad");
}

filter.addEventListener("input", applyFilter);
for (;;) {
  try {
    await refresh();
    list.classList.remove("stale");
  } catch {
    announce("No answer; trying again", "bad");
    list.classList.add("stale");
  }
  await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
}
