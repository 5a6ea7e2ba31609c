// The ranges and ticks of a time series' axes. A tick is a value and its label.

const HOUR_MS = 3_600_000;
const MONTH_HOURS = 730;
const TICK_PX = 110;

/** The live page is sent only the commits in view. A static page has them all, and zooms by itself. */
function xRange(frame) {
  const xs = frame.lines.flatMap((line) => line.commits.map((commit) => commit.x));
  const end = (name) => (isStatic ? frame.ordered.find((each) => each.reference === currentQuery().get(name)) : null);
  const low = end("from")?.x ?? xs.reduce((a, b) => Math.min(a, b));
  const high = end("to")?.x ?? xs.reduce((a, b) => Math.max(a, b));
  const pad = Math.max((high - low) * 0.012, frame.axis === "date" ? 60_000 : 0.4);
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

function multiples(step, [low, high]) {
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, n) => (first + n) * step);
}

const NUMBER = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 });

function yTicks(range) {
  const rough = (range[1] - range[0]) / 5;
  const step = [1, 2, 5, 10].map((n) => n * 10 ** Math.floor(Math.log10(rough))).find((each) => each >= rough * 0.9);
  return multiples(step, range).map((value) => [value, NUMBER.format(value)]);
}

function dateTicks(range, hours) {
  const written = (time, from, to) => [time, new Date(time).toISOString().slice(from, to).replace("T", " ")];
  const step = [1 / 60, 1 / 6, 1, 3, 6, 12, 24, 48, 96, 168, 336].find((each) => each >= hours);
  if (step) return multiples(step * HOUR_MS, range).map((time) => (step < 24 ? written(time, 5, 16) : written(time, 0, 10)));
  const months = [1, 2, 3, 6].find((each) => each * MONTH_HOURS >= hours) ?? 12 * Math.ceil(hours / MONTH_HOURS / 12);
  const [first, last] = range.map((time) => new Date(time)).map((date) => 12 * date.getUTCFullYear() + date.getUTCMonth());
  return multiples(months, [first + 1, last]).map((month) => written(Date.UTC(Math.floor(month / 12), month % 12), 0, months < 12 ? 7 : 4));
}

function xTicks(frame, range, width) {
  const room = ((range[1] - range[0]) * TICK_PX) / width;
  if (frame.axis === "date") return dateTicks(range, (0.8 * room) / HOUR_MS);
  const ticks = [];
  for (const { x, name } of frame.ordered) {
    if (x >= range[0] && x <= range[1] && (!ticks.length || x - ticks.at(-1)[0] >= room)) ticks.push([x, name]);
  }
  return ticks;
}
