// What a person can do with a stack of charts: zoom, point, click, use the keys, save a picture.

function addressOf(figure) {
  return figure.closest("[data-address]")?.dataset.address ?? location.href;
}

function frameOf(figure) {
  const stack = figure.closest("[data-frame]");
  const json = stack.dataset.frame;
  if (stack.json !== json) Object.assign(stack, { json, frame: readFrame(json) });
  return stack.frame;
}

/** The zoom goes into the address as two commits, and every chart follows from there. */
function zoom(figure, event) {
  if (!("xaxis.range[0]" in event)) return;
  const { ordered, newest } = frameOf(figure);
  const [low, high] = [0, 1].map((end) => {
    const value = event[`xaxis.range[${end}]`];
    return typeof value === "string" ? Date.parse(`${value.replace(" ", "T")}Z`) : value;
  });
  const first = ordered.findLast(({ x }) => x <= low) ?? ordered[0];
  const last = ordered.find(({ x }) => x >= high) ?? ordered.at(-1);
  const to = last.reference === newest ? null : last.reference;
  const address = changed(addressOf(figure), { from: first.reference, to, last: null });
  figure.drawn = null;
  go(address);
  if (address.href === location.href && !document.querySelector("[data-dash-is-loading]")) drawAll();
}

function openTarget(figure, { commit, regression }) {
  if (isStatic) return;
  if (regression) return go(`/regressions/${regression}`);
  const { project, testbed } = commit.line;
  const main = frameOf(figure).lines[0];
  const run = JSON.parse(figure.dataset.chart).case;
  const base = document.querySelector(".panel") && currentQuery().get("commit");
  if (base && project === main.project && !(base.startsWith(commit.reference) && commit.line === main)) {
    const isNewer = commit.x >= Number(document.querySelector(".panel").dataset.picked);
    const sides = [[base, main.testbed], [commit.reference, testbed]];
    const [older, newer] = isNewer ? sides : sides.toReversed();
    const other = older[1] === newer[1] ? null : newer[1];
    return go(changed(`/projects/${project}/compare`, { base: older[0], head: newer[0], testbed: older[1], head_testbed: other }));
  }
  if (commit.line === main && !figure.closest("[data-address]")) return go(changed(location.href, { commit: commit.reference, run }));
  go(changed(`/projects/${project}/commits/${encodeURIComponent(commit.reference)}`, { testbed, case: run }));
}

/** A rule through all the charts. It is drawn by CSS, so that moving it redraws nothing. */
function placeRule(stack, name, x) {
  const [low, high] = xRange(stack.frame);
  const share = (x - low) / (high - low);
  if (share >= 0 && share <= 1) stack.style.setProperty(name, `calc(${MARGIN.l}px + ${share} * (100% - ${MARGIN.l + MARGIN.r}px))`);
  else stack.style.removeProperty(name);
}

function listenToChart(figure, plot) {
  const targetOf = ({ points: [point] }) => point.data.targets[point.pointNumber];
  const stack = () => figure.closest("[data-frame]");
  plot.on("plotly_relayout", (event) => zoom(figure, event));
  plot.on("plotly_click", (event) => openTarget(figure, targetOf(event)));
  plot.on("plotly_hover", (event) => placeRule(stack(), "--pointed", targetOf(event).commit.x));
  plot.on("plotly_unhover", () => stack()?.style.removeProperty("--pointed"));
  figure.onblur = () => Plotly.Fx.unhover(plot);
  figure.onkeydown = (event) => {
    const curveNumber = plot.data.findIndex((trace) => trace.targets);
    if (curveNumber < 0) return;
    const { targets, y } = plot.data[curveNumber];
    const move = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
    if (move) {
      event.preventDefault();
      const wanted = figure.at === undefined && Number.isFinite(move) ? Infinity : (figure.at ?? 0) + move;
      figure.at = Math.max(0, Math.min(targets.length - 1, wanted));
      const { commit } = targets[figure.at];
      if (y[figure.at] === null) Plotly.Fx.unhover(plot);
      else Plotly.Fx.hover(plot, [{ curveNumber, pointNumber: figure.at }]);
      placeRule(stack(), "--pointed", commit.x);
      toast(`${commit.name}: ${y[figure.at] ?? "failed"}${y[figure.at] === null ? "" : ` ${JSON.parse(figure.dataset.chart).unit}`}`);
    } else if (event.key === "Enter") {
      openTarget(figure, targets[figure.at] ?? targets.at(-1));
    }
  };
}

async function savePicture(figure) {
  const chart = JSON.parse(figure.dataset.chart);
  const [width, height] = [1200, 360];
  const { data, layout } = seriesFigure(frameOf(figure), chart, width);
  layout.title = { text: `<b>${plain(chart.title)}</b>  ${chart.direction}`, x: 0.015, font: { size: 15, color: "--ink" } };
  layout.margin = { ...MARGIN, t: 48, b: 36 };
  layout.paper_bgcolor = "--surface";
  const url = await Plotly.toImage(themed({ data, layout }), { format: "png", width, height, scale: 2 });
  element("a", { href: url, download: `${chart.title.replace(/[^\p{L}\p{N}]+/gu, "-")}.png` }).click();
}

document.addEventListener("click", ({ target }) => {
  if (target.matches(".png")) savePicture(target.closest(".chart").querySelector("figure"));
});
