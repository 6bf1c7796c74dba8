// Draws the report that the page carries. The trace's text only ever becomes text nodes.

/** @typedef {Record<string, any>} Entry A row of the report, as `report.rs` describes it. */
/** @typedef {{latency: number, bandwidth: number, seconds: number}} Point */
/**
 * @typedef {object} Data
 * @property {{program: string, library: string, seconds: number, events: number, imbalance: number} &
 *   Record<"ranks" | "calls" | "sizes" | "communicators" | "rails" | "findings", Entry[]>} report
 * @property {{points: Point[], ideal_seconds: number, enough: number | null}} sweep
 * @property {[string, string][]} sites
 * @property {{side: number, block: number, cells: [[number, number], number][]}} matrix
 * @property {{name: string, bytes: number[]}[]} rails
 * @property {number} bucket
 */

/** @param {string} id */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {[Data, number[][]]} Each row has five numbers for each stretch: start, length, time in MPI, calls, site. */
const [{ report, sweep, sites, matrix, rails, bucket }, rows] = JSON.parse(element("data").textContent ?? "");

const COLORS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#8c6d31"];
const COMPUTATION = "#e6eaef";
const MARGIN = 74;
/** @type {[string, RegExp, string][]} */
const KINDS = [
  ["start and end", /_(Init|Finalize)/, "#8b95a3"],
  ["collective", /barrier|bcast|reduce|gather|scatter|alltoall|scan/i, COLORS[2]],
  ["receive or wait", /recv|probe|_Wait|_Test/i, COLORS[1]],
  ["send", /send|_Start/i, COLORS[0]],
  ["other", /^/, COLORS[3]],
];
const siteColors = sites.map(([name]) => KINDS.find(([, pattern]) => pattern.test(name))?.[2]);
const whole = rows.reduce((end, row) => Math.max(end, row.length ? row[row.length - 5] + row[row.length - 4] : 0), 1);
const rowHeight = Math.min(26, 520 / rows.length);
let view = { start: 0, end: whole };

/** @param {number} value @param {number} step @param {string[]} units */
function scaled(value, step, units) {
  const power = Math.max(0, Math.min(units.length - 1, Math.floor(Math.log(value) / Math.log(step) + 1e-9)));
  return value ? `${Number((value / step ** power).toPrecision(3))} ${units[power]}` : "0";
}
/** @param {number} seconds */
const time = (seconds) => scaled(seconds * 1e9, 1000, ["ns", "µs", "ms", "s"]);
/** @param {number} bytes */
const size = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
/** @param {number} bytesPerSecond */
const rate = (bytesPerSecond) => scaled(bytesPerSecond * 8, 1000, ["bit/s", "kbit/s", "Mbit/s", "Gbit/s", "Tbit/s"]);

/** @param {HTMLElement} parent @param {string} tag @param {string} text */
function add(parent, tag, text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text }));
}

/** @param {string} id @param {Entry[]} entries @param {Record<string, (entry: Entry) => string | number>} columns */
function table(id, entries, columns) {
  const heading = add(element(id), "tr");
  Object.keys(columns).forEach((name) => add(heading, "th", name));
  for (const entry of entries) {
    const line = add(element(id), "tr");
    Object.values(columns).forEach((cell) => add(line, "td", String(cell(entry))));
  }
}

/** @param {string} id @param {string} name @param {string} color */
function key(id, name, color) {
  Object.assign(add(element(id), "span", name), { className: "key" }).style.borderColor = color;
}

/** @param {string} id @param {number} height */
function surface(id, height) {
  const canvas = /** @type {HTMLCanvasElement} */ (element(id));
  const width = canvas.clientWidth;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  canvas.style.height = `${height}px`;
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  [pen.font, pen.textBaseline, pen.lineWidth] = ["11px system-ui, sans-serif", "middle", 1.5];
  return { pen, width };
}

/** @param {CanvasRenderingContext2D} pen @param {string} text @param {number} x @param {number} y @param {CanvasTextAlign} align */
function label(pen, text, x, y, align = "right") {
  [pen.globalAlpha, pen.fillStyle, pen.textAlign] = [1, "#586474", align];
  pen.fillText(text, x, y);
}

/** @param {CanvasRenderingContext2D} pen @param {string} color @param {number[][]} points */
function line(pen, color, points) {
  pen.strokeStyle = color;
  pen.beginPath();
  points.forEach(([x, y]) => pen.lineTo(x, y));
  pen.stroke();
}

/** @param {number} nanoseconds @param {number} width */
const place = (nanoseconds, width) => MARGIN + ((nanoseconds - view.start) / (view.end - view.start)) * (width - MARGIN);

/** @param {CanvasRenderingContext2D} pen @param {number} width @param {number} y */
function timeAxis(pen, width, y) {
  pen.clearRect(0, 0, MARGIN, y + 20);
  for (let tick = 0; tick <= 5; tick++) {
    const offset = ((view.end - view.start) * tick) / 5;
    const text = tick ? `${view.start ? "+" : ""}${time(offset / 1e9)}` : time(view.start / 1e9);
    label(pen, text, place(view.start + offset, width), y + 10, tick === 5 ? "right" : "left");
  }
}

function drawTimeline() {
  const { pen, width } = surface("timeline", rows.length * rowHeight + 20);
  const height = rowHeight > 6 ? rowHeight - 2 : rowHeight;
  rows.forEach((row, rank) => {
    [pen.globalAlpha, pen.fillStyle] = [1, COMPUTATION];
    pen.fillRect(MARGIN, rank * rowHeight, width, height);
    // Calls that are narrower than a pixel add up in its column, whose strength is then the share of MPI.
    const columns = Array.from({ length: width }, () => ({ share: 0, most: 0, site: 0 }));
    for (let at = 0; at < row.length; at += 5) {
      const [left, right] = [place(row[at], width), place(row[at] + row[at + 1], width)];
      for (let x = Math.max(MARGIN, Math.floor(left)); x < Math.min(width, right); x++) {
        const share = ((Math.min(right, x + 1) - Math.max(left, x)) * row[at + 2]) / (row[at + 1] || 1);
        columns[x].share += share;
        if (share > columns[x].most) Object.assign(columns[x], { most: share, site: row[at + 4] });
      }
    }
    columns.forEach(({ share, site }, x) => {
      [pen.globalAlpha, pen.fillStyle] = [Math.min(1, share), siteColors[site] ?? COLORS[3]];
      if (share > 0) pen.fillRect(x, rank * rowHeight, 1, height);
    });
  });
  timeAxis(pen, width, rows.length * rowHeight);
  for (let rank = 0; rank < rows.length; rank += Math.ceil(13 / rowHeight)) {
    label(pen, `rank ${rank}`, MARGIN - 6, Math.max(6, rank * rowHeight + height / 2));
  }
  element("span").textContent = `Showing ${time((view.end - view.start) / 1e9)} of ${time(whole / 1e9)}`;
}

function drawFlows() {
  const { pen, width } = surface("flows", 150);
  const most = Math.max(1, ...rails.flatMap((rail) => rail.bytes));
  rails.forEach((rail, index) => {
    const steps = rail.bytes.flatMap((bytes, at) => [at, at + 1].map((edge) => [place(edge * bucket, width), 128 - (122 * bytes) / most]));
    line(pen, COLORS[index], steps);
  });
  timeAxis(pen, width, 130);
  [0, 0.5, 1].forEach((part) => label(pen, rate((part * most * 1e9) / bucket), MARGIN - 6, 128 - 122 * part));
}

const cellSide = () => Math.min(280, element("matrix").clientWidth - MARGIN) / matrix.side;

function drawMatrix() {
  const { pen } = surface("matrix", 300);
  const [side, most] = [cellSide(), matrix.cells.reduce((most, [, bytes]) => Math.max(most, bytes), 0)];
  pen.fillStyle = "#f3f5f8";
  pen.fillRect(MARGIN, 0, side * matrix.side, side * matrix.side);
  for (const [[from, to], bytes] of matrix.cells) {
    [pen.globalAlpha, pen.fillStyle] = [0.12 + (0.88 * bytes) / most, COLORS[0]];
    pen.fillRect(MARGIN + to * side, from * side, side, side);
  }
  for (let at = 0; at < matrix.side; at += Math.ceil(44 / side)) {
    label(pen, `from ${at * matrix.block}`, MARGIN - 6, Math.max(6, (at + 0.5) * side));
    label(pen, `to ${at * matrix.block}`, MARGIN + (at + 0.5) * side, side * matrix.side + 10, "center");
  }
  element("cell").textContent = most ? `The darkest cell is ${size(most)}.` : "There are no point-to-point messages or one-sided accesses.";
}

function drawSweep() {
  const { pen, width } = surface("sweep", 300);
  const [low, high] = [Math.max(sweep.ideal_seconds, 1e-9), Math.max(sweep.points[0].seconds, 1.5 * sweep.ideal_seconds, 2e-9)];
  /** @param {number} seconds */
  const level = (seconds) => 255 - (245 * Math.log(Math.max(seconds, low) / low)) / Math.log(high / low);
  const points = sweep.points.map((point, at) => [MARGIN + 20 + (at * (width - MARGIN - 55)) / (sweep.points.length - 1), level(point.seconds)]);
  line(pen, "#c8ced6", [[MARGIN, 255], [width, 255]]);
  line(pen, COLORS[0], points);
  points.forEach(([x, y], at) => {
    pen.fillStyle = at === sweep.enough ? COLORS[1] : COLORS[0];
    pen.fillRect(x - 4, y - 4, 8, 8);
    label(pen, rate(sweep.points[at].bandwidth), x, 274, "center");
    label(pen, time(sweep.points[at].latency), x, 288, "center");
  });
  [low, Math.sqrt(low * high), high].forEach((seconds) => label(pen, time(seconds), MARGIN - 6, level(seconds)));
  const enough = sweep.points[sweep.enough ?? -1];
  const verdict = enough
    ? `From ${rate(enough.bandwidth)} and ${time(enough.latency)} on, a faster network gains under 5%.`
    : "A faster network pays over this whole range.";
  element("enough").textContent = `${verdict} On an ideal one the run takes ${time(sweep.ideal_seconds)}.`;
}

/** @param {number} start @param {number} length */
function show(start, length) {
  const span = Math.min(whole, Math.max(100, length));
  const from = Math.max(0, Math.min(whole - span, start));
  view = { start: from, end: from + span };
  drawTimeline();
  drawFlows();
}

/** @param {number} factor @param {number} anchor The part of the width that stays in place. */
function zoom(factor, anchor = 0.5) {
  const span = view.end - view.start;
  show(view.start + span * anchor * (1 - factor), span * factor);
}

/** @param {number} rank @param {number} moment */
function describe(rank, moment) {
  const row = rows[rank] ?? [];
  for (let at = 0; at < row.length && row[at] <= moment; at += 5) {
    if (moment <= row[at] + row[at + 1]) {
      const [name, site] = sites[row[at + 4]] ?? ["a call", "another site"];
      const count = row[at + 3] > 1 ? `${row[at + 3]} calls, the longest ` : "";
      return `Rank ${rank}: ${count}${name} at ${site}; ${time(row[at + 2] / 1e9)} in MPI`;
    }
  }
  return rank < rows.length ? `Rank ${rank} computes` : "";
}

function listen() {
  const timeline = element("timeline");
  /** @param {number} x */
  const part = (x) => (x - MARGIN) / (timeline.clientWidth - MARGIN);
  timeline.addEventListener("wheel", (event) => {
    event.preventDefault();
    zoom(event.deltaY > 0 ? 1.3 : 1 / 1.3, part(event.offsetX));
  });
  timeline.addEventListener("pointermove", (event) => {
    const span = view.end - view.start;
    if (event.buttons) show(view.start - part(MARGIN + event.movementX) * span, span);
    element("pointed").textContent = describe(Math.floor(event.offsetY / rowHeight), view.start + part(event.offsetX) * span);
  });
  timeline.addEventListener("keydown", (event) => {
    const [span, step] = [view.end - view.start, Number(event.key === "ArrowRight") - Number(event.key === "ArrowLeft")];
    show(view.start + (step * span) / 5, span);
  });
  element("zoom-in").addEventListener("click", () => zoom(0.25));
  element("zoom-out").addEventListener("click", () => zoom(4));
  element("zoom-all").addEventListener("click", () => show(0, whole));
  element("matrix").addEventListener("pointermove", (event) => {
    const [from, to] = [event.offsetY, event.offsetX - MARGIN].map((offset) => Math.floor(offset / cellSide()));
    const cell = matrix.cells.find(([pair]) => pair[0] === from && pair[1] === to);
    const who = matrix.block > 1 ? `the ${matrix.block} ranks from` : "rank";
    if (cell) element("cell").textContent = `From ${who} ${from * matrix.block} to ${who} ${to * matrix.block}: ${size(cell[1])}`;
  });
}

function fill() {
  element("program").textContent = report.program;
  element("summary").textContent =
    `${report.ranks.length} ranks on ${report.library}: ${time(report.seconds)}, ${report.events} events, ` +
    `imbalance ${Math.round(100 * report.imbalance)}%`;
  report.findings.forEach((finding) => add(element("findings"), "li", finding.text));
  key("timeline-keys", "computation", COMPUTATION);
  KINDS.forEach(([name, , color]) => key("timeline-keys", name, color));
  rails.forEach((rail, index) => key("rail-keys", rail.name, COLORS[index]));
  /** @param {string[]} names @param {(value: any) => string} format */
  const fields = (names, format = String) =>
    Object.fromEntries(names.map((name) => [name.replaceAll("_", " "), (/** @type {Entry} */ entry) => format(entry[name])]));
  const waits = ["late_senders", "late_receivers", "late_to_collectives", "polling"];
  table("ranks", report.ranks, {
    ...fields(["rank"]),
    ...fields(["computation", "communication", ...waits, "transfer"], time),
    ...fields(["granularity"], (value) => (value === null ? "-" : String(Number(value.toPrecision(3))))),
    ...fields(["bytes_sent"], size),
    ...fields(["host"]),
  });
  table("calls", report.calls, {
    time: (call) => time(call.seconds),
    ...fields(["waiting"], time),
    ...fields(["count"]),
    ...fields(["bytes"], size),
    call: (call) => `${call.function} at ${call.site}`,
  });
  const counts = fields(["packets", "merged", "chunks", "resent", "forwarded"]);
  table("rails", report.rails, { ...fields(["bytes"], size), ...counts, ...fields(["waited"], time), ...fields(["name"]) });
  table("sizes", report.sizes, { ...fields(["up_to"], size), ...fields(["count"]), ...fields(["bytes"], size) });
  const uses = fields(["ranks", "messages", "collectives"]);
  table("communicators", report.communicators, { ...uses, ...fields(["bytes"], size), ...fields(["name"]) });
}

const draw = () => [drawTimeline, drawFlows, drawMatrix, drawSweep].forEach((part) => part());
fill();
listen();
draw();
addEventListener("resize", draw);
