// The charts: ΔP by layer, each claim's evidence, and one sample's curve.
"use strict";
const colours = d3.scaleOrdinal([...datasets.keys()], d3.schemeObservable10);
const [BEFORE, AFTER] = d3.schemeObservable10;
const PLAIN = { style: { fontSize: "12px" }, marginBottom: 38, marginTop: 26 };
const MEANINGS = { Q: ": cutting the key words flips the verdict", A: ": it does not" };
const signed = d3.format(".3~r");

// A chart is drawn once it is visible, and again whenever its width changes.
const drawings = new WeakMap();
const watcher = new ResizeObserver((entries) => requestAnimationFrame(() => {
  for (const { target, contentRect: { width } } of entries) {
    const drawing = drawings.get(target);
    if (!target.isConnected) watcher.unobserve(target);
    else if (width && width !== drawing.width) target.replaceChildren(drawing.draw((drawing.width = width)));
  }
}));

function fitted(holder, draw) {
  drawings.set(holder, { draw });
  watcher.observe(holder);
  return holder;
}

function key(text, colour, line = "solid") {
  return element("span", { style: `--colour: ${colour}; --line: ${line}` }, text);
}

function layerAxis(layers) {
  return { label: "Layer", labelArrow: false, ticks: d3.ticks(0, layers, 6).filter(Number.isInteger), tickFormat: "d" };
}

// The cut of the passage makes groups of its own. The control is drawn for those of the key words.
function groupName(condition, anchor) {
  return condition === "context" ? { Q: "Verdict flips", A: "Verdict holds" }[anchor] : `${anchor}-Anchored`;
}

function deltaChart(rows, domain, width) {
  const along = { x: "layer", z: (row) => row.dataset + row.anchor };
  const line = { ...along, y: "delta_p", stroke: (row) => colours(row.dataset), strokeWidth: 1.8 };
  const title = (row) => [
    `${groupName(row.condition, row.anchor)}, ${datasets.get(row.dataset)}`,
    `layer ${row.layer}, ${row.n} samples`,
    `ΔP ${row.delta_p}` + (Number.isNaN(row.ci_low) ? "" : ` (${row.ci_low} to ${row.ci_high})`),
  ].join("\n");
  return Plot.plot({
    ...PLAIN, width, height: 270,
    x: layerAxis(d3.max(rows, (row) => row.layer)),
    y: { label: "ΔP, points", labelArrow: false, domain, nice: true, grid: true },
    marks: [
      Plot.ruleY([0], { strokeOpacity: 0.4 }),
      Plot.areaY(rows, { ...along, y1: "ci_low", y2: "ci_high", fill: line.stroke, fillOpacity: 0.15, clip: true }),
      Plot.line(rows.filter((row) => row.anchor === "Q"), line),
      Plot.line(rows.filter((row) => row.anchor === "A"), { ...line, strokeDasharray: "5 4" }),
      Plot.dot(rows, { x: "layer", y: "delta_p", fill: line.stroke, r: 1.5 }),
      Plot.tip(rows, Plot.pointer({ x: "layer", y: "delta_p", title })),
    ],
  });
}

async function explore(figure) {
  // d3.csvParse would compile code, which the page's policy forbids.
  const [names, ...cells] = d3.csvParseRows(await unpack(data.curves));
  const numeric = names.indexOf("layer");
  const rows = cells.map((row) => Object.fromEntries(row.map((cell, at) => [names[at], at < numeric ? cell : parseFloat(cell)])));
  follow(figure.querySelector("form"), (chosen) => {
    const wanted = Object.entries(chosen).filter(([, value]) => value);
    const shown = rows.filter((row) => wanted.every(([name, value]) => row[name] === value));
    // The interval of a handful of samples would flatten every curve, so it may run off the chart.
    const domain = d3.extent([0, ...shown.flatMap((row) => (row.n < 5 ? row.delta_p : [row.delta_p, row.ci_low, row.ci_high]))]);
    figure.querySelector(".panels").replaceChildren(...[...models].map(([model, title]) => {
      const own = shown.filter((row) => row.model === model);
      const chart = own.length ? fitted(element("div"), (width) => deltaChart(own, domain, width)) : element("p", {}, "No results.");
      return element("div", {}, element("h4", {}, title), chart);
    }));
    const [solid, dashed] = [..."QA"].map((anchor) => groupName(chosen.condition, anchor) + (chosen.condition === "context" ? "" : MEANINGS[anchor]));
    figure.querySelector(".legend").replaceChildren(
      key(solid, "currentColor"),
      key(dashed, "currentColor", "dashed"),
      ...[...new Set(shown.map((row) => row.dataset))].map((name) => key(datasets.get(name), colours(name))),
    );
  });
}

function forestChart({ label, null: threshold, log, rows }, width) {
  rows = [...models.keys()].flatMap((model) => rows.filter((row) => row.model === model));
  const name = (at) => `${models.get(rows[at].model)}, ${rows[at].row}`;
  const style = { y: (_, at) => at, opacity: (row) => (row.too_few ? 0.3 : 1) };
  const colour = (row) => (row.mean ? "currentColor" : BEFORE);
  const x = (row) => (log ? Math.max(row.value, 1e-4) : row.value);
  const marginLeft = Math.min(0.48 * width, 230);
  const chart = Plot.plot({
    ...PLAIN, width, marginLeft, marginTop: 6, marginBottom: 24, height: 30 + 28 * rows.length,
    x: { type: log ? "log" : "linear", label: null, ticks: 4, inset: 10, grid: true, ...(log && { domain: [1e-4, 1], tickFormat: "~g" }) },
    y: { type: "band", domain: d3.range(rows.length) },
    opacity: { type: "identity" },
    marks: [
      Plot.axisY({ tickFormat: name, label: null, tickSize: 0, lineWidth: marginLeft / 13 }),
      Plot.ruleX([threshold], { strokeDasharray: "3 3" }),
      Plot.ruleY(rows, { ...style, x1: "ci_low", x2: "ci_high", stroke: colour, strokeWidth: 2 }),
      Plot.dot(rows, { ...style, x, fill: colour, r: 4.5, title: (row, at) => `${name(at)}: ${signed(row.value)}`, tip: true }),
    ],
  });
  const caption = `${label}. The dashed line is at ${threshold}.` + (rows.some((row) => row.too_few) ? " Faint: too few samples." : "");
  return element("figure", {}, chart, element("figcaption", {}, caption));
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
