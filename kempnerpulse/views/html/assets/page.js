// Draws each figure in the page's colours, keeps zooms in step, and fits tables to the page.
"use strict";

const root = document.documentElement;
const plots = [...document.querySelectorAll(".plot")];
const zooms = new Map(); // The x range of each zoomed group.
const CONFIG = { displayModeBar: false, showTips: false, doubleClick: false, typesetMath: false, showAxisRangeEntryBoxes: false };

function theme(style) {
  const colour = (name) => style.getPropertyValue(name).trim();
  const axis = {
    gridcolor: colour("--grid"), linecolor: colour("--line"), zeroline: false, automargin: true,
    ticks: "outside", ticklen: 4, tickcolor: "rgba(0,0,0,0)", separatethousands: true,
    exponentformat: "none", title: { standoff: 8, font: { size: 12 } },
  };
  return {
    layout: {
      font: { family: style.fontFamily, size: 11, color: colour("--muted") },
      colorway: [1, 2, 3, 4, 5, 6, 7, 8].map((n) => colour(`--series-${n}`)),
      paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)",
      margin: { l: 8, r: 8, t: 8, b: 8 },
      xaxis: { ...axis, showgrid: false, showline: true, spikecolor: colour("--muted"), spikethickness: -1, spikedash: "dot" },
      yaxis: { ...axis, fixedrange: true },
      legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal" },
      hoverlabel: { bgcolor: colour("--panel"), bordercolor: colour("--line"), font: { color: colour("--text"), size: 12 }, namelength: 40 },
    },
  };
}

// The figure, with the variables among its colours looked up. A label is never looked up.
function figureOf(plot, style) {
  const paint = (value) => Array.isArray(value) ? value.map(paint)
    : typeof value === "string" && value.startsWith("var(") ? style.getPropertyValue(value.slice(4, -1)).trim() : value;
  return JSON.parse(plot.nextElementSibling.textContent, (key, value) => key.includes("color") ? paint(value) : value);
}

// Zoomed in, "13.502 h" means little, so a figure whose `layout.meta` has a clock shows that.
function onClock(data, layout, range) {
  const { zero_seconds, unit_seconds } = layout.meta;
  const unit = 1000 * unit_seconds;
  const time = (x) => x === null ? null : new Date(1000 * zero_seconds + x * unit).toISOString().slice(0, -1);
  for (const trace of data) {
    if (trace.base) Object.assign(trace, { base: trace.base.map(time), x: trace.x.map((length) => length * unit) });
    else if (trace.x) trace.x = trace.x.map(time);
    else Object.assign(trace, { x0: time(trace.x0), dx: trace.dx * unit });
  }
  for (const shape of layout.shapes ?? []) {
    if (shape.xref !== "paper") Object.assign(shape, { x0: time(shape.x0), x1: time(shape.x1) });
  }
  const seconds = (range[1] - range[0]) * unit_seconds;
  const tickformat = seconds > 900 ? "%H:%M" : seconds > 10 ? "%H:%M:%S" : "%H:%M:%S.%L";
  Object.assign(layout.xaxis, { type: "date", range: range.map(time), ticksuffix: "", tickformat, hoverformat: "%Y-%m-%d %H:%M:%S" });
}

// What a plot shows along x, in the figure's own units.
function shownRange({ layout: { xaxis, meta } }) {
  if (!meta || xaxis.type !== "date") return [...xaxis.range];
  const seconds = (time) => Date.parse(`${time.length > 10 ? time.replace(" ", "T") : `${time}T00:00`}Z`) / 1000;
  return xaxis.range.map((time) => (seconds(time) - meta.zero_seconds) / meta.unit_seconds);
}

function draw(plot) {
  const style = getComputedStyle(root);
  const { data, layout = {} } = figureOf(plot, style);
  const range = zooms.get(plot.dataset.zoom || plot);
  if (range) layout.xaxis = { ...layout.xaxis, range: [...range], autorange: false };
  if (range && layout.meta && range[1] - range[0] < 3) onClock(data, layout, range);
  layout.legend = { ...layout.legend, uirevision: 1 }; // A series that was hidden stays so.
  // A finger must be able to scroll past a plot.
  if (matchMedia("(pointer: coarse)").matches) layout.dragmode = false;
  Object.assign(layout, { template: theme(style), width: plot.clientWidth, height: plot.clientHeight });
  return Plotly.react(plot, data, layout, { ...CONFIG });
}

async function drawAll(some = plots) {
  delete root.dataset.drawn;
  await Promise.all(some.map(draw));
  root.dataset.drawn = "";
}

function zoom(group, range) {
  zooms.set(group, range);
  for (const button of document.querySelectorAll("[data-reset]")) {
    button.disabled = !zooms.get(button.dataset.reset);
  }
  drawAll(plots.filter((plot) => (plot.dataset.zoom || plot) === group));
}

async function copy(button) {
  const lines = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(lines.textContent);
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(lines); // Plain HTTP has no clipboard.
  }
}

// A table that is too wide becomes a block for each row, so that no figure is out of sight.
function fitTables() {
  for (const table of document.querySelectorAll(".scroll table")) {
    table.classList.remove("stacked");
    if (table.offsetWidth <= table.parentElement.clientWidth + 1) continue;
    for (const cell of table.querySelectorAll("td")) {
      cell.dataset.label = table.tHead.rows[0].cells[cell.cellIndex].textContent;
      cell.classList.toggle("wide", cell.textContent.length > 10);
    }
    table.classList.add("stacked");
  }
}

function layOutFor(printing) {
  root.classList.toggle("printing", printing);
  fitTables();
  drawAll();
}

fitTables();
for (const button of document.querySelectorAll("[data-copy]")) button.onclick = () => copy(button);
for (const button of document.querySelectorAll("[data-reset]")) button.onclick = () => zoom(button.dataset.reset, null);

drawAll().then(() => {
  for (const plot of plots) {
    const group = plot.dataset.zoom || plot;
    plot.on("plotly_relayout", (change) => {
      if (Object.keys(change).some((key) => key.startsWith("xaxis.range"))) zoom(group, shownRange(plot));
    });
    plot.on("plotly_doubleclick", () => zoom(group, null));
  }
});

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => drawAll());
addEventListener("resize", () => {
  fitTables();
  drawAll(plots.filter((plot) => plot.layout.width !== plot.clientWidth));
});
addEventListener("beforeprint", () => layOutFor(true));
addEventListener("afterprint", () => layOutFor(false));
matchMedia("print").addEventListener("change", (media) => layOutFor(media.matches));
