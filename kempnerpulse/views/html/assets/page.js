// Draws each figure in the page's colours, and keeps zooms in step.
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

function draw(plot) {
  const style = getComputedStyle(root);
  const { data, layout = {} } = figureOf(plot, style);
  const range = zooms.get(plot.dataset.zoom || plot);
  if (range) layout.xaxis = { ...layout.xaxis, range: [...range], autorange: false };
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

for (const button of document.querySelectorAll("[data-copy]")) button.onclick = () => copy(button);
for (const button of document.querySelectorAll("[data-reset]")) button.onclick = () => zoom(button.dataset.reset, null);

drawAll().then(() => {
  for (const plot of plots) {
    const group = plot.dataset.zoom || plot;
    plot.on("plotly_relayout", (change) => {
      if (Object.keys(change).some((key) => key.startsWith("xaxis.range"))) zoom(group, [...plot.layout.xaxis.range]);
    });
    plot.on("plotly_doubleclick", () => zoom(group, null));
  }
});

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => drawAll());
addEventListener("resize", () => drawAll(plots.filter((plot) => plot.layout.width !== plot.clientWidth)));
for (const [event, printing] of [["beforeprint", true], ["afterprint", false]]) {
  addEventListener(event, () => {
    root.classList.toggle("printing", printing);
    drawAll();
  });
}
