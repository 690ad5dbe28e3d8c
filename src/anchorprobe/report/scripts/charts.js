// The charts: ΔP by layer, each claim's evidence, and one sample's curve.
"use strict";
// A dataset's two lines, Q and A, look as they do in the pictures. What is of no single dataset has no colour.
const looks = new Map(Object.entries(data.looks).map(([dataset, pair]) => [dataset, { Q: lookOf(pair.Q), A: lookOf(pair.A) }]));
const MEAN = { colour: "currentColor", fill: "currentColor", symbol: d3.symbolDiamond };
const [BEFORE, AFTER] = ["var(--faded)", "currentColor"];
const PRINTED_WIDTHS = { panel: 340, chart: 600 };
const PLAIN = { style: { fontSize: "12px" }, marginBottom: 38, marginTop: 26 };
const signed = d3.format(".3~r");

function lookOf([, colour, dashes, , [[corners, fill]]]) {
  const radius = d3.max(corners, (corner) => Math.hypot(...corner));
  const draw = (pen, area) => {
    const scale = (1.2 * Math.sqrt(area / Math.PI)) / radius;
    corners.forEach(([x, y], at) => pen[at ? "lineTo" : "moveTo"](scale * x, scale * y));
    pen.closePath();
  };
  return { colour, dashes, fill: fill === colour ? colour : "var(--paper)", symbol: { draw } };
}

// Dots in the `look` of each row. As in the pictures, those that are `few` are faint.
function dots(rows, look, few, options) {
  const channel = (name) => ({ value: (row) => look(row)[name], scale: null });
  const opacity = { value: (row) => (few(row) ? data.faint : 1), scale: null };
  return Plot.dot(rows, { stroke: channel("colour"), fill: channel("fill"), symbol: channel("symbol"), strokeWidth: 1, opacity, ...options });
}

// A chart is drawn once it is visible, and again whenever its width changes.
const drawings = new WeakMap();
const watcher = new ResizeObserver((entries) => requestAnimationFrame(() => {
  for (const { target, contentRect: { width } } of entries) {
    const drawing = drawings.get(target);
    if (!target.isConnected) watcher.unobserve(target);
    else if (width && width !== drawing.width) target.replaceChildren(drawing.draw((drawing.width = width)));
  }
}));

// Printing does not wait for that.
addEventListener("beforeprint", () => {
  for (const holder of document.querySelectorAll(".fitted")) {
    const drawing = drawings.get(holder);
    holder.replaceChildren(drawing.draw((drawing.width = PRINTED_WIDTHS[holder.matches(".chart") ? "chart" : "panel"])));
  }
});

function fitted(holder, draw) {
  drawings.set(holder, { draw });
  holder.classList.add("fitted");
  watcher.observe(holder);
  return holder;
}

function key(text, colour, line = "solid") {
  return element("span", { className: "line", style: `--colour: ${colour}; --line: ${line}` }, text);
}

function layerAxis(layers) {
  return { label: "Layer", labelArrow: false, ticks: d3.ticks(0, layers, 6).filter(Number.isInteger), tickFormat: "d" };
}

// The cut of the passage makes groups of its own. The control is drawn for those of the key words.
function groupName(condition, anchor) {
  return condition === "context" ? { Q: "Verdict flips", A: "Verdict holds" }[anchor] : `${anchor}-Anchored`;
}

// What rests on too few samples is on no line or band.
const isFew = (row) => row.n < data.fewest;

function deltaChart(rows, domain, width) {
  const look = (row) => looks.get(row.dataset)[row.anchor];
  const colour = (row) => look(row).colour;
  const sure = (name) => (row) => (isFew(row) ? NaN : row[name]);
  const along = { x: "layer", z: (row) => row.dataset + row.anchor };
  const line = { ...along, y: sure("delta_p"), stroke: colour, strokeWidth: 2 };
  const title = (row) => [
    `${groupName(row.condition, row.anchor)}, ${datasets.get(row.dataset)}`,
    `layer ${row.layer}, ${row.n} ${row.n === 1 ? "sample" : "samples"}${isFew(row) ? ": too few" : ""}`,
    `ΔP ${row.delta_p}` + (Number.isNaN(row.ci_low) ? "" : ` (${row.ci_low} to ${row.ci_high})`),
  ].join("\n");
  const band = { ...along, y1: sure("ci_low"), y2: sure("ci_high"), fill: colour, fillOpacity: 0.12, stroke: colour, strokeWidth: 0.6 };
  return Plot.plot({
    ...PLAIN, width, height: 270,
    x: layerAxis(d3.max(rows, (row) => row.layer)),
    y: { label: "ΔP, points", labelArrow: false, domain, nice: true, grid: true },
    marks: [
      Plot.ruleY([0], { strokeOpacity: 0.4 }),
      Plot.areaY(rows, band),
      Plot.line(rows.filter((row) => row.anchor === "Q"), line),
      Plot.line(rows.filter((row) => row.anchor === "A"), { ...line, strokeDasharray: [...looks.values()][0].A.dashes }),
      dots(rows, look, isFew, { x: "layer", y: "delta_p", r: 2.2 }),
      Plot.tip(rows, Plot.pointer({ x: "layer", y: "delta_p", title })),
    ],
  });
}

async function explore(figure) {
  // d3.csvParse would compile code, which the page's policy forbids.
  const [names, ...cells] = d3.csvParseRows(await unpack(data.curves));
  const numeric = names.indexOf("layer");
  const rows = cells.map((row) => Object.fromEntries(row.map((cell, at) => [names[at], at < numeric ? cell : parseFloat(cell)])));
  // One scale serves every choice, so that a shallow curve looks shallow.
  const domain = d3.extent(rows.flatMap((row) => (isFew(row) ? [0, row.delta_p] : [0, row.ci_low, row.ci_high])));
  follow(figure.querySelector("form"), (chosen) => {
    const wanted = Object.entries(chosen).filter(([, value]) => value);
    const shown = rows.filter((row) => wanted.every(([name, value]) => row[name] === value));
    figure.querySelector(".panels").replaceChildren(...[...models].map(([model, title]) => {
      const own = shown.filter((row) => row.model === model);
      const chart = own.length ? fitted(element("div"), (width) => deltaChart(own, domain, width)) : element("p", {}, "No results.");
      return element("div", {}, element("h4", {}, title), chart);
    }));
    for (const entry of figure.querySelectorAll(".legend > span")) {
      entry.hidden = entry.dataset.condition !== chosen.condition || !shown.some((row) => row.dataset === entry.dataset.dataset);
    }
    const lines = () => shown.map((row) => names.map((name) => (Number.isNaN(row[name]) ? "" : row[name])));
    const file = ["delta_p", ...wanted.map(([, value]) => value)].join("-");
    figure.querySelector("#drawn").onclick = () => download(`${file}.csv`, d3.csvFormatRows([names, ...lines()]));
  });
}

function forestChart({ label, null: threshold, log, range, rows }, width) {
  rows = [...models.keys()].flatMap((model) => rows.filter((row) => row.model === model));
  rows = rows.map((row, at) => ({ ...row, at, name: `${models.get(row.model)}, ${row.row}` }));
  const look = (row) => looks.get(row.dataset)?.Q ?? MEAN;
  const x = (row) => (log ? Math.max(row.value, 0.001) : row.value);
  const interval = { y: "at", x1: "ci_low", x2: "ci_high", stroke: (row) => look(row).colour, strokeWidth: 2.5 };
  const marginLeft = Math.min(0.44 * width, 230);
  const axis = log
    ? { type: "log", domain: [0.001, 1], ticks: [0.001, threshold, 1] }
    : { domain: d3.extent([threshold, ...range]), ticks: Math.max(2, (width - marginLeft) / 90) };
  const chart = Plot.plot({
    ...PLAIN, width, marginLeft, marginTop: 6, marginBottom: 24, height: 30 + 32 * rows.length,
    x: { label: null, inset: 10, grid: true, ...axis },
    y: { type: "band", domain: d3.range(rows.length) },
    marks: [
      Plot.axisY({ tickFormat: (at) => rows[at].name, label: null, tickSize: 0, lineWidth: marginLeft / 13 }),
      log ? Plot.axisX(axis.ticks, { text: String, label: null }) : null, // its own would drop the threshold's label
      Plot.ruleX([threshold], { strokeDasharray: "3 3" }),
      Plot.ruleY(rows.filter((row) => !row.too_few), interval),
      Plot.ruleY(rows.filter((row) => row.too_few), { ...interval, opacity: data.faint }),
      dots(rows, look, (row) => row.too_few, { x, y: "at", r: 4.5, title: (row) => `${row.name}: ${signed(row.value)}`, tip: true }),
    ],
  });
  const faint = rows.some((row) => row.too_few) ? " Faint: too few samples, or too little power." : "";
  return element("figure", {}, chart, element("figcaption", {}, `Test rows: ${label}. The dashed line is at ${threshold}.${faint}`));
}

function sampleChart({ before, after, layer }) {
  const points = before.map((p, at) => ({ layer: at, before: p, after: after[at] }));
  const title = (point) => `layer ${point.layer}\nbefore ${point.before}%\nafter ${point.after}%`;
  const draw = (width) => Plot.plot({
    ...PLAIN, width, height: 220,
    x: layerAxis(before.length - 1),
    y: { label: "p that the answer is wrong, %", labelArrow: false, domain: [0, 100], ticks: [0, 50, 100], grid: true },
    marks: [
      Plot.ruleX([layer], { strokeDasharray: "2 3" }),
      Plot.line(points, { x: "layer", y: "before", stroke: BEFORE, strokeWidth: 2 }),
      Plot.line(points, { x: "layer", y: "after", stroke: AFTER, strokeWidth: 2 }),
      Plot.tip(points, Plot.pointerX({ x: "layer", y: "after", title })),
    ],
  });
  const keys = [key("before the knockout", BEFORE), key("after it", AFTER), key("best layer", "currentColor", "dotted")];
  return [fitted(element("div", { className: "chart" }), draw), element("div", { className: "legend" }, ...keys)];
}

explore(document.getElementById("explorer"));
for (const holder of document.querySelectorAll(".forest")) {
  const chart = JSON.parse(holder.dataset.chart);
  if (chart.rows.length) fitted(holder, (width) => forestChart(chart, width));
}
