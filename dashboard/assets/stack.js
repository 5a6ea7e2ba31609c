// What a person can do with a stack of charts: zoom, point, click, use the keys, save a picture.

const DRAG_PX = 6;
const REACH_PX = 60;
const tip = element("div", { id: "tip", role: "status", hidden: true });
let drag = null;

function addressOf(figure) {
  return figure.closest("[data-address]")?.dataset.address ?? location.href;
}

function frameOf(figure) {
  const stack = figure.closest("[data-frame]");
  const [json, search] = [stack.dataset.frame, isStatic && location.search];
  if (stack.json !== json || stack.search !== search) Object.assign(stack, { json, search, frame: readFrame(json) });
  return stack.frame;
}

function drawChart(figure, width, height) {
  const inputs = [figure.dataset.chart, frameOf(figure), width];
  if (inputs.every((input, at) => input === figure.drawn?.[at])) return;
  if (!figure.drawn) listenToChart(figure);
  figure.drawn = inputs;
  figure.view = seriesView(inputs[1], JSON.parse(inputs[0]), width, height);
  figure.innerHTML = `<svg width="${width}" height="${height}" aria-hidden="true">${figure.view.markup}</svg>`;
}

/** The zoom goes into the address as two commits, and every chart follows from there. */
function zoom(figure, pixels) {
  const { ordered, newest } = frameOf(figure);
  const [low, high] = pixels.map(figure.view.xOf.invert).sort((a, b) => a - b);
  const first = ordered.findLast(({ x }) => x <= low) ?? ordered[0];
  const last = ordered.find(({ x }) => x >= high) ?? ordered.at(-1);
  const to = last.reference === newest ? null : last.reference;
  go(changed(addressOf(figure), { from: first.reference, to, last: null }));
}

function openTarget(figure, { commit, regression }) {
  if (isStatic) return;
  if (regression) return go(`/regressions/${regression}`);
  const { project, testbed } = commit.line;
  const main = frameOf(figure).lines[0];
  const run = figure.view.chart.case;
  const base = !commit.cause && document.querySelector(".panel") && currentQuery().get("commit");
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
function placeRule(figure, name, pixel) {
  const isInside = pixel >= MARGIN.l && pixel <= figure.drawn[2] - MARGIN.r;
  figure.closest("[data-frame]")?.style.setProperty(name, isInside ? `${pixel}px` : "");
}

/** A letter under the pointer, else the nearest point, mostly along the x axis. */
function targetAt({ letters, lines }, x, y) {
  const letter = letters.find((each) => Math.hypot(each.x - x, each.y - y) <= LETTER_PX / 2);
  const distance = (point) => (point ? Math.hypot(point.x - x, (point.y - y) / 4) : REACH_PX);
  return letter ?? lines.flat().reduce((best, point) => (distance(point) < distance(best) ? point : best), null);
}

function describe({ commit, marks, value, low, high }, unit) {
  const row = (className, words) => element("div", { className }, words);
  const day = commit.time === null ? "" : new Date(commit.time * 1000).toISOString().slice(0, 10);
  const spread = low < high ? ` (${NUMBER.format(low)} to ${NUMBER.format(high)})` : "";
  let top = [row("title", "Failed"), row("", commit.cause ?? "")];
  if (marks) top = marks.slice(0, 4).flatMap((mark) => [row("title", `${mark.letter} · ${mark.kind}`), row("", mark.text)]);
  else if (value !== null) top = [row("title", `${NUMBER.format(value)} ${unit}${spread}`)];
  const about = [commit.name, commit.author, day, commit.line.label].filter(Boolean).join(" · ");
  return [...top, row("commit", commit.subject), row("muted", about)];
}

/** Shows a point's label beside it, or with no target takes the label away. */
function pointAt(figure, target) {
  placeRule(figure, "--pointed", target?.x);
  figure.style.cursor = target && !isStatic ? "pointer" : "";
  tip.hidden = !target;
  if (!target) return;
  tip.replaceChildren(...describe(target, figure.view.chart.unit));
  document.body.append(tip);
  const box = figure.getBoundingClientRect();
  const [x, y] = [box.left + target.x, box.top + target.y];
  const left = x + 14 + tip.offsetWidth < root.clientWidth ? x + 14 : Math.max(4, x - 14 - tip.offsetWidth);
  const top = Math.min(y + 10, root.clientHeight - tip.offsetHeight - 4);
  Object.assign(tip.style, { left: `${left + scrollX}px`, top: `${top + scrollY}px` });
}

function showDrag(figure, ends) {
  const { style } = figure.closest("[data-frame]");
  style.setProperty("--drag-left", ends ? `${Math.min(...ends)}px` : "");
  style.setProperty("--drag-width", ends ? `${Math.abs(ends[1] - ends[0])}px` : "");
}

function listenToChart(figure) {
  const placeOf = ({ clientX, clientY }) => {
    const box = figure.getBoundingClientRect();
    return [clientX - box.left, clientY - box.top];
  };
  figure.onpointerdown = (event) => {
    if (event.button) return;
    drag = { from: placeOf(event)[0] };
    figure.setPointerCapture(event.pointerId);
  };
  figure.onpointermove = (event) => {
    const [x, y] = placeOf(event);
    if (drag && (drag.ends || Math.abs(x - drag.from) > DRAG_PX)) showDrag(figure, (drag.ends = [drag.from, x]));
    pointAt(figure, drag?.ends ? null : targetAt(figure.view, x, y));
  };
  figure.onpointerup = (event) => {
    const target = targetAt(figure.view, ...placeOf(event));
    if (drag?.ends) zoom(figure, drag.ends);
    else if (drag && target) openTarget(figure, target);
  };
  figure.onlostpointercapture = () => showDrag(figure, (drag = null));
  figure.onpointerleave = figure.onblur = () => pointAt(figure, null);
  figure.onkeydown = (event) => {
    const [points] = figure.view.lines;
    const move = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
    if (move) {
      event.preventDefault();
      figure.at = Math.max(0, Math.min(points.length - 1, (figure.at ?? points.length) + move));
      pointAt(figure, points[figure.at]);
    } else if (event.key === "Enter" && points.length) {
      openTarget(figure, points[figure.at] ?? points.at(-1));
    }
  };
}

async function savePicture(figure) {
  const { chart } = figure.view;
  const [width, height, head] = [1200, 360, 44];
  const frame = frameOf(figure);
  const keys = frame.lines.length > 1 ? frame.lines : [];
  const markup = [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" font-family="sans-serif">`,
    '<rect width="100%" height="100%" fill="var(--surface)"/>',
    text(`${chart.title}\u2003${chart.direction}`, 16, 26, 'font-size="15" fill="var(--ink)"'),
    ...keys.map(({ label }, n) => text(label, width - 130 * (keys.length - n), 26, `font-size="12" fill="var(--line-${n})"`)),
    `<g transform="translate(0 ${head})">${seriesView(frame, chart, width, height - head - 8).markup}</g></svg>`,
  ].join("");
  // A picture cannot see the page's colours, and XML takes no control characters.
  const svg = markup.replace(/(?<==")var\((--[\w-]+)\)/g, (_, name) => colourOf(name)).replace(/[\0-\x1f]/g, " ");
  const image = element("img", { src: `data:image/svg+xml,${encodeURIComponent(svg)}` });
  await image.decode();
  const canvas = element("canvas", { width: 2 * width, height: 2 * height });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  element("a", { href: canvas.toDataURL(), download: `${chart.title.replace(/[^\p{L}\p{N}]+/gu, "-")}.png` }).click();
}

document.addEventListener("click", ({ target }) => {
  if (target.matches(".png")) savePicture(target.closest(".chart").querySelector("figure"));
});
addEventListener("popstate", () => (tip.hidden = true));
