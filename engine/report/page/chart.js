// One chart of lines, with hover and zoom.

const CHART_HEIGHT = 204;
/** With more lines than this, their spread would be mud, so only its spikes are drawn. */
const MOST_SPREADS = 24;

function axes([xLabel, yLabel] = []) {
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
    { ...both, size, space: 30, label: yLabel },
  ];
}

/** A point in the canvas's own pixels. */
const position = (plot, x, y) => [plot.valToPos(x, "x", true), plot.valToPos(y, "y", true)];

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

/** Calls `draw` with a new path and the positions of each unbroken part of a line. */
function eachPart(context, { steps, breaks }, draw) {
  let part = [];
  for (let index = 0; index <= steps.length; index++) {
    if (part.length && (index === steps.length || breaks.has(index))) {
      context.beginPath();
      draw(part);
      part = [];
    }
    part.push(index);
  }
}

/** `place` gives the pixels of a step and a value. */
function drawLine(context, place, it, width, hasDots) {
  const at = (index) => place(it.steps[index], it.line[index]);
  Object.assign(context, { globalAlpha: 1, strokeStyle: it.trial.colour, fillStyle: it.trial.colour });
  context.lineWidth = width * devicePixelRatio;
  context.setLineDash(it.isDashed ? [5 * devicePixelRatio, 4 * devicePixelRatio] : []);
  eachPart(context, it, (part) => {
    part.forEach((index) => context.lineTo(...at(index)));
    context.stroke();
    for (const index of hasDots || part.length === 1 ? part : []) {
      context.beginPath();
      context.arc(...at(index), 2 * devicePixelRatio, 0, 2 * Math.PI);
      context.fill();
    }
  });
  context.setLineDash([]);
}

/** What smoothing and thinning took out of a line: its spread, faintly, and its spikes. */
function drawSpread(context, place, it, opacity) {
  const { steps, low, high, line, isThinned, trial } = it;
  if (low === line) return;
  const trace = (values, part) => part.forEach((index) => context.lineTo(...place(steps[index], values[index])));
  context.strokeStyle = context.fillStyle = trial.colour;
  context.lineWidth = devicePixelRatio;
  if (opacity > 0) {
    context.globalAlpha = opacity;
    eachPart(context, it, (part) => {
      trace(high, part);
      if (isThinned) trace(low, part.reverse());
      isThinned ? context.fill() : context.stroke();
    });
  }
  if (!isThinned && opacity > 0) return;
  context.globalAlpha = 0.75;
  context.beginPath();
  for (const extreme of new Set([low, high])) {
    for (const index of spikes(extreme, line)) {
      context.moveTo(...place(steps[index], line[index]));
      context.lineTo(...place(steps[index], extreme[index]));
    }
  }
  context.stroke();
}

/** Marks where a line is not finite: a cross above the chart, with a faint rule below it. */
function drawGaps(plot, context, { gaps, trial }, opacity) {
  const { left, top, width, height } = plot.bbox;
  const arm = 3 * devicePixelRatio;
  const [rules, crosses] = [new Path2D(), new Path2D()];
  let last = -Infinity;
  for (const x of gaps.map((step) => plot.valToPos(step, "x", true))) {
    if (x < left - 1 || x > left + width + 1) continue;
    rules.rect(x - devicePixelRatio / 2, top, devicePixelRatio, height);
    if (x - last < 3 * arm) continue;
    last = x;
    for (const lean of [arm, -arm]) {
      crosses.moveTo(x - lean, top - 2.3 * arm);
      crosses.lineTo(x + lean, top - 0.3 * arm);
    }
  }
  context.save();
  Object.assign(context, { strokeStyle: trial.colour, fillStyle: trial.colour, lineWidth: 1.6 * devicePixelRatio });
  context.stroke(crosses);
  context.globalAlpha = opacity;
  context.fill(rules);
  context.restore();
}

/**
 * Draws `lines` in `parent`. `onZoom` gets the range of steps and of values that was dragged out, each null
 * if the drag was not along it, or nothing for a double click.
 */
function lineChart(parent, lines, { steps, values, isLog, onZoom }) {
  const range = valueRange(lines, steps, isLog);
  const scale = valueScale(values ?? padded(range ?? [1, 10], isLog), isLog);
  const ticks = values || range ? scale.ticks : [];
  const placeIn = (plot) => (step, value) => position(plot, step, scale.share(value));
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
        drawSpread(context, placeIn(plot), it, 0.2);
        drawLine(context, placeIn(plot), it, 2, false);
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
    const readings = plot.cursor.left < 0 ? [] : readingsAtCursor(plot, lines, scale);
    nearest = readings[0];
    if (!nearest) return plot.cursor.event && (emphasise([]), hideTooltip());
    emphasise([nearest.of], !Number.isNaN(nearest.value) && placeIn(plot)(nearest.step, nearest.value));
    const box = plot.over.getBoundingClientRect();
    showTooltip(box.left + plot.cursor.left, box.top + plot.cursor.top, tooltipOf(readings));
  };
  const zoom = ({ select: { left, top, width, height }, over }) => {
    const along = (axis, from, to, whole) =>
      Math.abs(to - from) < whole - 1 ? [from, to].map((it) => plot.posToVal(it, axis)) : null;
    if (width < 4 || height < 4) return;
    const shares = along("y", top + height, top, over.clientHeight);
    onZoom(along("x", left, left + width, over.clientWidth), shares?.map(scale.value));
  };
  const opacity = lines.length > MOST_SPREADS ? 0 : 0.24 / lines.length ** 0.35;
  const draw = (plot) => {
    const width = lines.length > MOST_SPREADS ? 1 : 1.6;
    const broken = lines.filter((it) => it.gaps.length);
    broken.forEach((it) => drawGaps(plot, plot.ctx, it, 0.22 / broken.length));
    withinPlot(plot, plot.ctx, () => {
      lines.forEach((it) => drawSpread(plot.ctx, placeIn(plot), it, opacity));
      lines.forEach((it) => drawLine(plot.ctx, placeIn(plot), it, width, it.steps.length <= 40 && lines.length <= 6));
    });
  };
  const [xAxis, yAxis] = axes();
  const plot = new uPlot(
    {
      width: parent.clientWidth,
      height: CHART_HEIGHT,
      padding: [10, 14, 0, 0],
      legend: { show: false },
      scales: { x: { time: false, range: () => steps }, y: { range: () => [0, 1] } },
      axes: [xAxis, { ...yAxis, splits: () => ticks.map(scale.share), values: () => tickLabels(ticks) }],
      series: [{}, { paths: () => null, points: { show: false } }],
      cursor: { y: false, points: { show: false }, drag: { x: true, y: true, uni: 40, dist: 4, setScale: false } },
      hooks: { draw: [draw], setCursor: [hover], setSelect: [zoom] },
    },
    [steps, [0, 1]],
    parent,
  );
  plot.over.before(overlay);
  plot.over.addEventListener("dblclick", () => onZoom());
  plot.over.addEventListener("click", () => nearest && pick(nearest.of.trial));
  return { plot, highlight: (trial) => emphasise(lines.filter((it) => it.trial === trial)) };
}
