// Fills each <figure> from its data attribute, and again when that, its width or the theme changes.
// Dash loads scripts in the order of their names, so this one, which starts the drawing, comes last.

const CONFIG = { displayModeBar: false, doubleClick: false, showTips: false, showAxisDragHandles: false };
let plotlyLoaded = null;
let plotting = Promise.resolve();

function loadPlotly() {
  return (plotlyLoaded ??= new Promise((onload) => {
    document.head.append(element("script", { src: root.dataset.plotly, onload }));
  }));
}

function colourOf(variable) {
  return getComputedStyle(root).getPropertyValue(variable).trim();
}

/** Adds the house style, and looks up each colour that names a CSS variable. */
function themed({ data, layout }) {
  const family = getComputedStyle(root).fontFamily;
  const paint = (object) => {
    for (const [key, value] of Object.entries(object)) {
      if (key.endsWith("color")) object[key] = colourOf(value);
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
      font: { family, size: 11, color: "--muted" },
      showlegend: false,
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
      hovermode: "closest",
      hoverdistance: 40,
      hoverlabel: { bgcolor: "--surface", bordercolor: "--border-strong", align: "left", font: { color: "--ink", size: 12, family } },
      ...layout,
      xaxis: { ...axis, showline: true, ...layout.xaxis },
      yaxis: { ...axis, nticks: 6, ticklabelstandoff: 4, exponentformat: "none", separatethousands: true, ...layout.yaxis },
    }),
  };
}

async function drawPlot(figure) {
  const inputs = [figure.dataset.figure, figure.clientWidth, root.dataset.theme];
  if (!figure.isConnected || inputs.every((input, at) => input === figure.drawn?.[at])) return;
  const [json, width] = (figure.drawn = inputs);
  const { data, layout } = themed(JSON.parse(json));
  const isNew = !figure.firstChild;
  const plot = figure.firstChild ?? figure.appendChild(document.createElement("div"));
  await Plotly.react(plot, data, { ...layout, width, height: figure.clientHeight }, CONFIG);
  if (isNew) plot.on("plotly_click", ({ points: [point] }) => point.customdata && go(point.customdata));
}

async function drawPlots() {
  if (document.querySelector("figure[data-figure]")) await loadPlotly();
  for (const figure of document.querySelectorAll("figure[data-figure]")) await drawPlot(figure);
  if (document.querySelector("main")) performance.mark("drawn");
}

function drawAll() {
  for (const figure of document.querySelectorAll("figure[data-svg]")) {
    if (figure.svg !== figure.dataset.svg) figure.innerHTML = figure.svg = figure.dataset.svg;
  }
  const charts = [...document.querySelectorAll("figure[data-chart]")];
  if (charts.length) {
    const [{ clientWidth, clientHeight }] = charts; // Once, since each reading lays the page out.
    for (const figure of charts) drawChart(figure, clientWidth, clientHeight);
    placeRule(charts[0], "--picked", charts[0].view.xOf(Number(document.querySelector(".panel")?.dataset.picked)));
  }
  plotting = plotting.then(drawPlots).catch(reportError);
}

new MutationObserver((changes) => {
  if (changes.every(({ type, target }) => type === "childList" && target.closest("figure"))) return;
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
}
