// One chart of lines, with hover and zoom.

const CHART_HEIGHT = 204;
/** With more lines than this, their spread would be mud, so only its spikes are drawn. */
const MOST_SPREADS = 24;
const MOST_IN_TOOLTIP = 8;

function axes(isLog, [xLabel, yLabel] = []) {
  const font = `11px ${cssValue("--font")}`;
  const both = {
    stroke: cssValue("--muted"),
    font,
    labelFont: font,
    labelSize: 16,
    gap: 6,
    grid: { stroke: cssValue("--grid"), width: 1 },
    ticks: { show: false },
    values: (_, splits) => splits.map(tick),
    filter: (_, splits) => splits,
  };
  const size = (_, labels) => Math.max(40, 14 + 6.5 * Math.max(0, ...(labels ?? []).map((it) => it.length)));
  return [
    { ...both, size: 26, space: 60, label: xLabel },
    { ...both, size, space: 30, label: yLabel, ...(isLog && { splits: logTicks }) },
  ];
}

/** Round values on a logarithmic axis, as dense as fit. */
function logTicks(plot, axis, low, high) {
  const decades = Math.log10(high / low);
  const factors = decades < 1.2 ? [1, 1.5, 2, 3, 5, 7] : decades < 2.6 ? [1, 2, 5] : [1];
  const ticks = [];
  for (let power = Math.floor(Math.log10(low)); 10 ** power <= high; power += Math.ceil(decades / 7)) {
    ticks.push(...factors.map((factor) => factor * 10 ** power).filter((it) => it >= low && it <= high));
  }
  return ticks.length > 1 ? ticks : [low, high].map((it) => Number(it.toPrecision(3)));
}

/** Traces `values` over `steps`, in the canvas's own pixels. */
function trace(plot, context, steps, values, order = steps.keys()) {
  for (const index of order) context.lineTo(...position(plot, steps[index], values[index]));
}

function position(plot, step, value) {
  const floor = plot.scales.y.distr === 3 ? plot.scales.y.min / 10 : -Infinity;
  return [plot.valToPos(step, "x", true), plot.valToPos(Math.max(value, floor), "y", true)];
}

function withinPlot(plot, context, draw) {
  const { left, top, width, height } = plot.bbox;
  context.save();
  context.beginPath();
  context.rect(left, top, width, height);
  context.clip();
  context.lineJoin = "round";
  draw();
  context.restore();
}

/** What smoothing and thinning took out of a line: its spread, faintly, and its spikes. */
function drawSpread(plot, context, { steps, low, high, line, isThinned, trial }, opacity) {
  if (low === line) return;
  context.strokeStyle = context.fillStyle = trial.colour;
  context.lineWidth = devicePixelRatio;
  if (opacity > 0) {
    context.globalAlpha = opacity;
    context.beginPath();
    trace(plot, context, steps, high);
    if (isThinned) trace(plot, context, steps, low, [...steps.keys()].reverse());
    isThinned ? context.fill() : context.stroke();
  }
  if (!isThinned && opacity > 0) return;
  context.globalAlpha = 0.75;
  context.beginPath();
  for (const extreme of new Set([low, high])) {
    for (const index of spikes(extreme, line)) {
      context.moveTo(...position(plot, steps[index], line[index]));
      context.lineTo(...position(plot, steps[index], extreme[index]));
    }
  }
  context.stroke();
}

/**
 * Draws `lines` in `parent`. `onZoom` gets the range of steps and of values that was dragged out, each null
 * if the drag was not along it, or nothing for a double click.
 */
function lineChart(parent, lines, { steps, values, isLog, onZoom }) {
  const [low, high] = valueRange(lines, steps, isLog);
  const padded = isLog ? [low / 1.15, high * 1.15] : uPlot.rangeNum(low, high, 0.05, true);
  const overlay = el("canvas.overlay");
  const context = overlay.getContext("2d");
  let nearest = null;

  const emphasise = (chosen, point) => {
    if (!chosen.length) return (overlay.width = overlay.height = 0);
    [overlay.width, overlay.height] = [plot.ctx.canvas.width, plot.ctx.canvas.height];
    withinPlot(plot, context, () => {
      const isAmongOthers = lines.some((it) => it.trial !== chosen[0].trial);
      context.fillStyle = cssValue("--veil");
      if (isAmongOthers) context.fillRect(0, 0, overlay.width, overlay.height);
      for (const it of isAmongOthers ? chosen : []) {
        drawSpread(plot, context, it, 0.2);
        Object.assign(context, { globalAlpha: 1, strokeStyle: it.trial.colour, lineWidth: 2 * devicePixelRatio });
        context.beginPath();
        trace(plot, context, it.steps, it.line);
        context.stroke();
      }
    });
    if (!point) return;
    Object.assign(context, {
      fillStyle: chosen[0].trial.colour,
      strokeStyle: cssValue("--card"),
      lineWidth: 2 * devicePixelRatio,
    });
    context.beginPath();
    context.arc(...point, 4.5 * devicePixelRatio, 0, 2 * Math.PI);
    context.fill();
    context.stroke();
  };
  const hover = () => {
    const readings = plot.cursor.left < 0 ? [] : readingsAtCursor(plot, lines);
    nearest = readings[0];
    if (!nearest) return plot.cursor.event && (emphasise([]), hideTooltip());
    emphasise([nearest.of], position(plot, nearest.of.steps[nearest.index], nearest.value));
    const box = plot.over.getBoundingClientRect();
    showTooltip(box.left + plot.cursor.left, box.top + plot.cursor.top, tooltipOf(readings));
  };
  const zoom = ({ select: { left, top, width, height }, over }) => {
    const along = (axis, from, to, whole) =>
      Math.abs(to - from) < whole - 1 ? [from, to].map((it) => plot.posToVal(it, axis)) : null;
    if (width < 4 || height < 4) return;
    onZoom(along("x", left, left + width, over.clientWidth), along("y", top + height, top, over.clientHeight));
  };
  const opacity = lines.length > MOST_SPREADS ? 0 : 0.24 / lines.length ** 0.35;
  const drawSpreads = () =>
    withinPlot(plot, plot.ctx, () => lines.forEach((it) => drawSpread(plot, plot.ctx, it, opacity)));
  const series = ({ trial, steps, isDashed }) => ({
    stroke: trial.colour,
    width: lines.length > MOST_SPREADS ? 1 : 1.6,
    dash: isDashed ? [5, 4] : [],
    spanGaps: true,
    pxAlign: 0,
    points: { show: steps.length < 2 || (steps.length <= 40 && lines.length <= 6), size: 4, fill: trial.colour },
  });
  const plot = new uPlot(
    {
      width: parent.clientWidth,
      height: CHART_HEIGHT,
      padding: [8, 14, 0, 0],
      legend: { show: false },
      scales: { x: { time: false, range: () => steps }, y: { distr: isLog ? 3 : 1, range: () => values ?? padded } },
      axes: axes(isLog),
      series: [{}, ...lines.map(series)],
      cursor: { y: false, points: { show: false }, drag: { x: true, y: true, uni: 40, dist: 4, setScale: false } },
      hooks: { drawAxes: [drawSpreads], setCursor: [hover], setSelect: [zoom] },
    },
    uPlot.join(lines.map((it) => [it.steps, it.line])),
    parent,
  );
  plot.over.before(overlay);
  plot.over.addEventListener("dblclick", () => onZoom());
  plot.over.addEventListener("click", () => nearest && pick(nearest.of.trial));
  return { plot, highlight: (trial) => emphasise(lines.filter((it) => it.trial === trial)) };
}

/** Each line's value at the cursor's step, the nearest to the cursor first. */
function readingsAtCursor(plot, lines) {
  const { left, top } = plot.cursor;
  const step = plot.posToVal(left, "x");
  const readings = lines.map((of) => {
    const index = nearestIndex(of.steps, step);
    const [x, y] = [plot.valToPos(of.steps[index], "x"), plot.valToPos(of.line[index], "y")];
    const isOver = step > of.steps.at(-1) && left - x > 24;
    return { of, index, value: of.line[index], distance: isOver ? NaN : Math.hypot(x - left, y - top) };
  });
  return readings.filter((it) => !Number.isNaN(it.distance)).sort((a, b) => a.distance - b.distance);
}

function tooltipOf(readings) {
  const [{ of, index }] = readings;
  const listed = readings.slice(0, MOST_IN_TOOLTIP).sort((a, b) => b.value - a.value);
  const row = ({ of, index, value }) => {
    const range = of.isThinned && `${number(of.low[index])} to ${number(of.high[index])}`;
    const exact = range || (of.line !== of.mean && `raw ${number(of.mean[index])}`);
    return el(
      "tr",
      { class: of === readings[0].of && "nearest" },
      el("td", {}, swatch(of.trial), of.trial.label, of.isDashed && " (validation)"),
      el("td.number", {}, number(value)),
      el("td.number.muted", {}, exact),
    );
  };
  const last = number(of.steps[index]);
  return [
    el(
      "div.muted",
      {},
      of.isThinned ? `updates ${number((of.steps[index - 1] ?? 0) + 1)} to ${last}` : `update ${last}`,
    ),
    el("table", {}, listed.map(row)),
    readings.length > listed.length && el("div.muted", {}, `and ${readings.length - listed.length} more`),
  ];
}
