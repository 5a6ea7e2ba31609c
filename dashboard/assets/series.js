// One time series as SVG. `frame` holds what the charts of a stack share; see charts/data.py.
// Plotly would take seconds to load and to draw twenty of these, so it draws only the other figures.

const MARGIN = { l: 68, r: 20, t: 6, b: 24 };
const LETTER_PX = 22;
const CROWDED = 40; // With more marks than this, failures and releases get no letter until a zoom.
const DASHES = ["", "6 3", "1 3", "6 3 1 3", "12 3", "12 3 1 3"];

function readFrame(json) {
  const frame = JSON.parse(json);
  for (const line of frame.lines) {
    line.commits = line.commits.map(([x, reference, tag, subject, author, time, cause]) => {
      return { x, reference, name: tag ?? reference.slice(0, 7), subject, author, time, cause, line };
    });
  }
  frame.ordered = frame.lines[0].commits.toSorted((a, b) => a.x - b.x);
  frame.range = xRange(frame);
  return frame;
}

function text(words, x, y, more = "") {
  const escaped = words.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
  return `<text x="${x}" y="${y}" ${more}>${escaped}</text>`;
}

function stroke(path, colour, width, more = "") {
  return path && `<path d="${path}" fill="none" stroke="var(--${colour})" stroke-width="${width}" ${more}/>`;
}

/** From values to pixels, and back. */
function scale([low, high], [start, end]) {
  const pixel = (value) => Math.round(10 * (start + ((value - low) / (high - low)) * (end - start))) / 10;
  return Object.assign(pixel, { invert: (at) => low + ((at - start) / (end - start)) * (high - low) });
}

/** The range of the launches where commits have several, else twice the noise about the level. */
function bandColumns(points, levels, noise) {
  if (points[0]?.low !== undefined) return points.filter(({ value }) => value !== null).map(({ commit, low, high }) => [commit.x, low, high]);
  return levels.flatMap(([from, to, y]) => [from, to].map((x) => [x, y * Math.exp(-2 * noise), y * Math.exp(2 * noise)]));
}

/** A failed commit has no value. It breaks the line, and gets a cross. */
function lineMarkup(points, number) {
  const known = points.filter(({ value }) => value !== null);
  const failed = points.filter(({ value }) => value === null);
  const path = points.map(({ x, y, value }, at) => (value === null ? "" : at && points[at - 1].value !== null ? `L${x} ${y}` : `M${x} ${y}h0`));
  const arm = failed.length > 30 ? 2 : 4;
  const crosses = failed.map(({ x, y }) => `M${x - arm} ${y - arm}l${2 * arm} ${2 * arm}m0 ${-2 * arm}l${-2 * arm} ${2 * arm}`);
  const isSparse = points.length <= 150;
  return [
    stroke(path.join(""), `line-${number}`, isSparse ? 1.5 : 1, `class="values" stroke-linejoin="bevel" stroke-dasharray="${DASHES[number] || "none"}"`),
    isSparse ? stroke(known.map(({ x, y }) => `M${x} ${y}h0`).join(""), `line-${number}`, points.length <= 60 ? 6 : 4) : "",
    stroke(crosses.join(""), "bad", arm / 2),
  ].join("");
}

/** Where letters would collide, the one that matters most is drawn, and its label tells of the rest. */
function placeLetters(frame, chart, xOf, isInView) {
  const letters = [];
  for (const mark of chart.marks.map((at) => frame.marks[at]).sort((a, b) => a.rank - b.rank)) {
    if (chart.marks.length > CROWDED && ["failure", "release"].includes(mark.kind)) continue;
    for (const commit of mark.rows.map((row) => frame.lines[0].commits[row]).filter(isInView)) {
      const x = xOf(commit.x);
      const near = letters.find((other) => Math.abs(other.x - x) < LETTER_PX);
      if (!near) letters.push({ x, y: MARGIN.t + 9, commit, marks: [mark], regression: mark.regression });
      else if (!near.marks.includes(mark)) near.marks.push(mark);
    }
  }
  return letters;
}

function letterMarkup({ x, y, marks: [{ letter, tone }] }, bottom) {
  const half = letter.length > 1 ? 10.5 : 9;
  return (
    stroke(`M${x} ${y}V${bottom}`, tone, 1, 'stroke-dasharray="3 3" stroke-linecap="butt" stroke-opacity=".55"') +
    `<rect x="${x - half}" y="${y - 9}" width="${2 * half}" height="18" rx="${tone === "bad" ? 4 : 9}" fill="var(--${tone})"/>` +
    text(letter, x, y + 3.5, 'class="letter" fill="var(--surface)" font-size="10" font-weight="700"')
  );
}

/** The picture, and what can be pointed at in it: each line's points, and the letters. */
function seriesView(frame, chart, width, height) {
  const [left, right, bottom] = [MARGIN.l, width - MARGIN.r, height - MARGIN.b];
  const [first, last] = frame.range;
  const isInView = ({ x }) => x >= first && x <= last;
  const lines = chart.traces.map(({ line, rows, y, low, high }) =>
    rows
      .map((row, at) => ({ commit: frame.lines[line].commits[row], value: y[at], low: low?.[at], high: high?.[at], x: 0, y: 0 }))
      .filter(({ commit }) => isInView(commit)),
  );
  const levels = (lines.length > 1 ? [] : chart.levels)
    .map(([from, to, y]) => [Math.max(from, first), Math.min(to, last), y])
    .filter(([from, to]) => from <= to);
  const band = lines.length > 1 ? [] : bandColumns(lines[0], levels, chart.noise ?? 0);
  const values = lines.flatMap((points) => points.map(({ value }) => value)).filter((value) => value !== null);
  const ys = yRange(values.concat(band.flatMap(([, low, high]) => [low, high])));
  const [xOf, yOf] = [scale(frame.range, [left, right]), scale(ys, [bottom, MARGIN.t])];
  for (const point of lines.flat()) {
    point.x = xOf(point.commit.x);
    point.y = point.value === null ? bottom - 7 : yOf(point.value);
  }
  const letters = placeLetters(frame, chart, xOf, isInView);
  const rules = yTicks(ys).filter(([value]) => value >= 0 || values.some((each) => each < 0));
  const outline = [...band.map(([x, , high]) => [x, high]), ...band.toReversed()].map(([x, y]) => [xOf(x), yOf(y)]);
  const parts = [
    stroke(rules.map(([value]) => `M${left} ${yOf(value)}H${right}`).join(""), "grid", 1),
    stroke(`M${left} ${bottom + 0.5}H${right}`, "border", 1),
    ...rules.map(([value, label]) => text(label, left - 6, yOf(value) + 4, 'text-anchor="end"')),
    ...xTicks(frame, frame.range, right - left).map(([x, label]) => text(label, Math.min(xOf(x), width - 36), bottom + 16, 'class="x-tick"')),
    text(chart.unit, -(bottom + MARGIN.t) / 2, 20, 'transform="rotate(-90)"'),
    `<polygon points="${outline.join(" ")}" fill="var(--band)"/>`,
    ...lines.map((points, at) => lineMarkup(points, chart.traces[at].line)),
    stroke(levels.map(([from, to, y]) => `M${xOf(from)} ${yOf(y)}H${xOf(to)}`).join(""), "level", 1.25),
    ...letters.map((letter) => letterMarkup(letter, bottom)),
  ];
  const style = 'fill="var(--muted)" font-size="11" text-anchor="middle" stroke-linecap="round"';
  return { markup: `<g ${style}>${parts.join("")}</g>`, chart, lines, letters, xOf };
}
