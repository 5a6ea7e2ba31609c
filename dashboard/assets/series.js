// One time series as a Plotly figure. `frame` holds what the charts of a stack share; see charts/data.py.

const MARGIN = { l: 68, r: 20, t: 6, b: 24 };
const LETTER_PX = 22;
const DATE_FORMATS = [
  { dtickrange: [null, 86_399_999], value: "%-d %b %H:%M" },
  { dtickrange: [86_400_000, 2_000_000_000], value: "%-d %b %Y" },
  { dtickrange: ["M1", null], value: "%b %Y" },
];
const DASHES = ["solid", "dash", "dot", "dashdot", "longdash", "longdashdot"];
const SYMBOLS = ["circle", "diamond", "square", "triangle-up", "cross", "star"];

function readFrame(json) {
  const frame = JSON.parse(json);
  for (const line of frame.lines) {
    line.commits = line.commits.map(([x, reference, tag, subject, author, time, cause]) => {
      return { x, reference, name: tag ?? reference.slice(0, 7), subject, author, time, cause, line };
    });
  }
  frame.ordered = frame.lines[0].commits.toSorted((a, b) => a.x - b.x);
  return frame;
}

/** Plotly reads a label as HTML. */
function plain(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

function wrapped(text) {
  return (text.slice(0, 400).match(/\S.{0,55}(?=\s|$)|\S{56}/gu) ?? []).map(plain).join("<br>");
}

function describeCommit(commit) {
  const day = commit.time === null ? "" : new Date(commit.time * 1000).toISOString().slice(0, 10);
  const about = [commit.name, commit.author, day, commit.line.label].filter(Boolean).join(" · ");
  return (commit.described ??= [wrapped(commit.subject), plain(about)].filter(Boolean).join("<br>"));
}

/** The live page is sent only the commits in view. A static page has them all, and zooms by itself. */
function xRange(frame) {
  const xs = frame.lines.flatMap((line) => line.commits.map((commit) => commit.x));
  const end = (name) => isStatic && frame.ordered.find((each) => each.reference === currentQuery().get(name));
  const low = end("from")?.x ?? xs.reduce((a, b) => Math.min(a, b));
  const high = end("to")?.x ?? xs.reduce((a, b) => Math.max(a, b));
  const pad = Math.max((high - low) * 0.012, frame.axis === "date" ? 1000 : 0.4);
  return [low - pad, high + pad];
}

/** At least a tenth of the value, so that noise does not look like news; with room for letters and gaps. */
function yRange(values) {
  if (!values.length) return [0, 1];
  const low = values.reduce((a, b) => Math.min(a, b));
  const high = values.reduce((a, b) => Math.max(a, b));
  const span = Math.max(high - low, Math.abs(high) * 0.1) || 1;
  const top = Math.max(high, (low + high + span) / 2) + (high ? 0 : span / 2);
  return [top - span * 1.14, top + span * 0.22];
}

function xAxis(frame, range, width) {
  if (frame.axis === "date") return { type: "date", range, nticks: Math.ceil(width / 130), tickangle: 0, tickformatstops: DATE_FORMATS };
  const seen = frame.ordered.filter(({ x }) => x >= range[0] && x <= range[1]);
  const room = ((range[1] - range[0]) * 96) / width;
  const ticks = [];
  for (const commit of seen) if (!ticks.length || commit.x - ticks.at(-1).x >= room) ticks.push(commit);
  return { range, tickvals: ticks.map(({ x }) => x), ticktext: ticks.map(({ name }) => plain(name)), tickangle: 0 };
}

function valueTrace(frame, chart, trace, range) {
  const commits = trace.rows.map((row) => frame.lines[trace.line].commits[row]);
  const inView = commits.filter(({ x }) => x >= range[0] && x <= range[1]).length;
  const number = (value) => Number(value.toPrecision(4)).toLocaleString("en", { maximumFractionDigits: 6 });
  const label = (y, at) => {
    const spread = trace.low && trace.low[at] < trace.high[at] ? ` (${number(trace.low[at])} to ${number(trace.high[at])})` : "";
    return `<b>${number(y)} ${plain(chart.unit)}</b>${spread}<br>${describeCommit(commits[at])}`;
  };
  const color = `--line-${trace.line}`;
  return {
    x: commits.map(({ x }) => x),
    y: trace.y,
    text: trace.y.map((y, at) => (y === null ? "" : label(y, at))),
    targets: commits.map((commit) => ({ commit })),
    mode: inView <= 150 ? "lines+markers" : "lines",
    line: { color, width: inView <= 150 ? 1.5 : 1, dash: DASHES[trace.line] },
    marker: { color, size: inView <= 60 ? 6 : 4, symbol: SYMBOLS[trace.line] },
    hoverinfo: "text",
  };
}

/** The range of the launches where commits have several, else twice the noise about the level. */
function bandTrace(chart, main) {
  const { low, high } = chart.traces[0];
  const known = main.y.flatMap((y, at) => (y === null ? [] : [at]));
  const reach = 2 * (chart.noise ?? 0);
  const columns = low
    ? known.map((at) => [main.x[at], low[at], high[at]])
    : chart.levels.flatMap(([from, to, y]) => [from, to].map((x) => [x, y * (1 - reach), y * (1 + reach)]));
  const back = columns.toReversed();
  return {
    x: [...columns, ...back].map(([x]) => x),
    y: [...columns.map((column) => column[2]), ...back.map((column) => column[1])],
    mode: "none",
    fill: "toself",
    fillcolor: "--band",
    hoverinfo: "skip",
  };
}

function strokes(segments, line) {
  const [x, y] = [0, 1].map((axis) => segments.flatMap(([from, to]) => [from[axis], to[axis], null]));
  return { x, y, mode: "lines", line, hoverinfo: "skip" };
}

function gapTrace(values, y) {
  const targets = values.flatMap((trace) => trace.targets.filter((_, at) => trace.y[at] === null));
  return {
    x: targets.map(({ commit }) => commit.x),
    y: targets.map(() => y),
    text: targets.map(({ commit }) => `<b>Failed</b><br>${wrapped(commit.cause ?? "")}<br>${describeCommit(commit)}`),
    targets,
    mode: "markers",
    marker: { symbol: "x-thin", size: targets.length > 30 ? 4 : 8, line: { color: "--bad", width: targets.length > 30 ? 1 : 2 } },
    hoverinfo: "text",
  };
}

/** Where letters would collide, the one that matters most is drawn, and its hover label tells of the rest. */
function markTraces(frame, chart, range, width, [bottom, top]) {
  const room = ((range[1] - range[0]) * LETTER_PX) / width;
  const drawn = [];
  for (const mark of chart.marks.map((at) => frame.marks[at]).sort((a, b) => a.rank - b.rank)) {
    for (const commit of mark.rows.map((row) => frame.lines[0].commits[row])) {
      if (commit.x < range[0] || commit.x > range[1] || (mark.kind === "failure" && chart.marks.length > 26)) continue;
      const near = drawn.find((other) => Math.abs(other.commit.x - commit.x) < room);
      if (near) near.marks.push(mark);
      else drawn.push({ commit, marks: [mark], ...mark });
    }
  }
  const y = top - (top - bottom) * 0.08;
  const tones = Map.groupBy(drawn, (mark) => mark.tone);
  const rules = [...tones].map(([tone, marks]) => {
    const segments = marks.map(({ commit }) => [bottom, y].map((end) => [commit.x, end]));
    return { ...strokes(segments, { color: `--${tone}`, width: 1, dash: "3px,3px" }), opacity: 0.55 };
  });
  const describe = (mark) => `<b>${mark.letter} · ${mark.kind}</b><br>${wrapped(mark.text)}`;
  const letters = {
    x: drawn.map(({ commit }) => commit.x),
    y: drawn.map(() => y),
    text: drawn.map((mark) => mark.letter),
    hovertext: drawn.map(({ marks, commit }) => [...new Set(marks)].slice(0, 4).map(describe).join("<br>") + `<br>${describeCommit(commit)}`),
    targets: drawn,
    mode: "markers+text",
    marker: { size: 18, color: drawn.map((mark) => `--${mark.tone}`), symbol: drawn.map((mark) => (mark.tone === "bad" ? "square" : "circle")), opacity: 1 },
    textfont: { color: "--surface", size: 10, weight: 700 },
    hoverinfo: "text",
    cliponaxis: false,
  };
  return { rules, letters };
}

function seriesFigure(frame, chart, fullWidth) {
  const width = fullWidth - MARGIN.l - MARGIN.r;
  const range = xRange(frame);
  const values = chart.traces.map((trace) => valueTrace(frame, chart, trace, range));
  const levels = strokes(chart.levels.map(([from, to, y]) => [[from, y], [to, y]]), { color: "--level", width: 1.25 });
  const [band, level] = values.length === 1 ? [bandTrace(chart, values[0]), levels] : [];
  const inView = (trace) => trace.y.filter((y, at) => y !== null && trace.x[at] >= range[0] && trace.x[at] <= range[1]);
  const ys = yRange([...values, band].filter(Boolean).flatMap(inView));
  const { rules, letters } = markTraces(frame, chart, range, width, ys);
  const data = [band, ...rules, ...values, level, gapTrace(values, ys[0] + (ys[1] - ys[0]) * 0.05), letters];
  return {
    data: data.filter((trace) => trace?.x.length),
    layout: {
      margin: MARGIN,
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
      xaxis: { ...xAxis(frame, range, width), fixedrange: false, showgrid: false },
      yaxis: { range: ys, title: { text: plain(chart.unit) } },
    },
  };
}
