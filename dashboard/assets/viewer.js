// Fills each <figure> from its data attribute, and again when that, its width or the theme changes.
// Dash loads scripts in the order of their names, so this one, which starts the drawing, comes last.

const CONFIG = { displayModeBar: false, doubleClick: false, showTips: false, showAxisDragHandles: false };
let plotlyLoaded = null;
let drawing = Promise.resolve();

function loadPlotly() {
  return (plotlyLoaded ??= new Promise((onload) => {
    document.head.append(element("script", { src: root.dataset.plotly, onload }));
  }));
}

/** Adds the house style, and looks up each colour that names a CSS variable. */
function themed({ data, layout }) {
  const style = getComputedStyle(root);
  const colours = new Map();
  const lookUp = (name) => colours.get(name) ?? colours.set(name, style.getPropertyValue(name).trim()).get(name);
  const paint = (object) => {
    for (const [key, value] of Object.entries(object)) {
      if (key.endsWith("color")) object[key] = Array.isArray(value) ? value.map(lookUp) : lookUp(value);
      else if (value?.constructor === Object) object[key] = paint({ ...value });
    }
    return object;
  };
  const axis = { gridcolor: "--grid", linecolor: "--border", zeroline: false, fixedrange: true };
  return {
    data: data.map((trace) => paint({ ...trace })),
    layout: paint({
      margin: { l: 68, r: 12, t: 8, b: 40 },
      paper_bgcolor: "--clear",
      plot_bgcolor: "--clear",
      font: { family: style.fontFamily, size: 11, color: "--muted" },
      showlegend: false,
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
      hovermode: "closest",
      hoverdistance: 40,
      hoverlabel: { bgcolor: "--surface", bordercolor: "--border-strong", align: "left", font: { color: "--ink", size: 12, family: style.fontFamily } },
      ...layout,
      xaxis: { ...axis, showline: true, ...layout.xaxis },
      yaxis: { ...axis, nticks: 6, ticklabelstandoff: 4, exponentformat: "none", separatethousands: true, ...layout.yaxis },
    }),
  };
}

function inputsOf(figure) {
  const stack = figure.closest("[data-frame]");
  const own = figure.dataset.chart ?? figure.dataset.figure;
  return [own, stack && frameOf(figure), figure.clientWidth, root.dataset.theme, isStatic && location.search];
}

async function drawPlot(figure) {
  const inputs = inputsOf(figure);
  if (!inputs[0] || inputs.every((input, at) => input === figure.drawn?.[at])) return;
  const [json, frame, width] = (figure.drawn = inputs);
  const { data, layout } = themed(frame ? seriesFigure(frame, JSON.parse(json), width) : JSON.parse(json));
  const isNew = !figure.firstChild;
  const plot = figure.firstChild ?? figure.appendChild(document.createElement("div"));
  await Plotly.react(plot, data, { ...layout, width, height: figure.clientHeight }, CONFIG);
  if (isNew && frame) listenToChart(figure, plot);
  else if (isNew) plot.on("plotly_click", ({ points: [point] }) => point.customdata && go(point.customdata));
}

async function drawFigures() {
  for (const figure of document.querySelectorAll("figure[data-svg]")) {
    if (figure.svg !== figure.dataset.svg) figure.innerHTML = figure.svg = figure.dataset.svg;
  }
  const figures = document.querySelectorAll("figure[data-chart], figure[data-figure]");
  if (figures.length) await loadPlotly();
  let painted = performance.now();
  for (const figure of figures) {
    if (figure.isConnected) await drawPlot(figure);
    if (performance.now() - painted > 200) {
      await new Promise((resume) => setTimeout(resume));
      painted = performance.now();
    }
  }
  const stack = document.querySelector("[data-frame]");
  if (stack?.frame) placeRule(stack, "--picked", Number(document.querySelector(".panel")?.dataset.picked));
  if (document.querySelector("main")) performance.mark("drawn");
}

function drawAll() {
  drawing = drawing.then(drawFigures).catch(reportError);
}

new MutationObserver((changes) => {
  if (changes.every(({ type, target }) => type === "childList" && target.closest("figure, dialog, #toast, #js-plotly-tester"))) return;
  pageChanged();
  drawAll();
}).observe(document.body.firstElementChild, {
  subtree: true,
  childList: true,
  attributeFilter: ["data-svg", "data-chart", "data-figure", "data-frame", "data-picked", "data-title"],
});
addEventListener("resize", drawAll);
if (isStatic) {
  addEventListener("popstate", drawAll);
  drawAll();
} else if (/^\/(projects|regressions|jobs)\//.test(location.pathname)) {
  loadPlotly(); // While the tracker reads the data.
}
