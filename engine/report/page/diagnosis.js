// Drawing where a model errs: confusion, residuals and masks.

/** Up to this many classes, the matrix is taken in at a glance. Beyond the next, only its commonest mistakes are. */
const FEW_CLASSES = 4;
const MOST_IN_MATRIX = 24;
const MOST_MISTAKES = 10;

function confusionMatrix({ labels, counts }) {
  const totals = counts.map((row) => sum(row, Number));
  const cell = (truth, count, guess) => {
    const share = count / totals[truth] || 0;
    // Mistakes are few, so their colour rises faster.
    const strength = truth === guess ? share : Math.sqrt(share);
    const title = `${number(count)} of ${labels[truth]} taken for ${labels[guess]} (${percent(share)})`;
    const classes = `${!count ? "zero" : truth === guess ? "right" : "wrong"}${strength > 0.6 ? " strong" : ""}`;
    return el(
      "td",
      { class: classes, title, style: { "--strength": percent(strength) } },
      count < 1e4 ? count : brief(count),
    );
  };
  const brief = new Intl.NumberFormat("en", { notation: "compact" }).format;
  const row = (label, truth) =>
    el(
      "tr",
      {},
      el("th", { scope: "row", title: label }, el("span", {}, label)),
      counts[truth].map((count, guess) => cell(truth, count, guess)),
      el("td.recall", {}, totals[truth] > 0 && percent(counts[truth][truth] / totals[truth])),
    );
  const isFew = labels.length <= FEW_CLASSES;
  const isUpright = labels.some((label) => label.length > (isFew ? 12 : 4));
  const headings = labels.map((label) =>
    el("th", { title: label, class: isUpright && "upright" }, el("span", {}, label)),
  );
  return el(
    "table.confusion",
    { class: isFew && "few" },
    el(
      "thead",
      {},
      el("tr", {}, el("td"), el("td.axis", { colspan: labels.length }, "predicted")),
      el("tr", {}, el("td.axis.true", {}, "true"), headings, el("td.axis", {}, "recall")),
    ),
    el("tbody", {}, labels.map(row)),
  );
}

function commonestMistakes({ labels, counts }) {
  const totals = counts.map((row) => sum(row, Number));
  const mistakes = counts.flatMap((row, truth) =>
    row.flatMap((count, guess) => (count && guess !== truth ? [{ truth, guess, count }] : [])),
  );
  if (!mistakes.length) return el("p.note", {}, "Every example is right.");
  const row = ({ truth, guess, count }) =>
    el(
      "tr",
      {},
      el("td", {}, labels[truth]),
      el("td", {}, labels[guess]),
      el("td.number", {}, number(count)),
      el("td.number", {}, percent(count / totals[truth])),
    );
  const headings = [
    el("th", {}, "true"),
    el("th", {}, "taken for"),
    el("th.number", {}, "times"),
    el("th.number", {}, "of its class"),
  ];
  const rows = mistakes
    .sort((a, b) => b.count - a.count)
    .slice(0, MOST_MISTAKES)
    .map(row);
  return el("table.data", {}, el("thead", {}, el("tr", {}, headings)), el("tbody", {}, rows));
}

/** Draws `points` in `parent`, with a line that a perfect model's points would lie on. */
function scatter(parent, points, labels, ideal, colour) {
  points.sort(([a], [b]) => a - b);
  const draw = (plot) =>
    withinPlot(plot, plot.ctx, () => {
      const { ctx, scales } = plot;
      const ends = [scales.x.min, scales.x.max];
      Object.assign(ctx, { fillStyle: colour, globalAlpha: points.length > 200 ? 0.4 : 0.7 });
      for (const point of points) {
        ctx.beginPath();
        ctx.arc(...position(plot, ...point), 2.4 * devicePixelRatio, 0, 2 * Math.PI);
        ctx.fill();
      }
      Object.assign(ctx, { strokeStyle: cssValue("--text"), globalAlpha: 0.6, lineWidth: devicePixelRatio });
      ctx.setLineDash([4 * devicePixelRatio]);
      ctx.beginPath();
      ends.forEach((end) => ctx.lineTo(...position(plot, end, ideal(end))));
      ctx.stroke();
    });
  const hover = (plot) => {
    const { left, top, event } = plot.cursor;
    const distance = ([x, y]) => Math.hypot(plot.valToPos(x, "x") - left, plot.valToPos(y, "y") - top);
    const point = points.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    if (left < 0 || distance(point) > 12) return event && hideTooltip();
    const rows = labels.map((label, axis) =>
      el("tr", {}, el("td", {}, label), el("td.number", {}, number(point[axis]))),
    );
    showTooltip(event.clientX, event.clientY, el("table", {}, rows));
  };
  const range = (_, low, high) => uPlot.rangeNum(low, high, 0.04, false);
  const options = {
    width: parent.clientWidth,
    height: 300,
    padding: [8, 14, 0, 0],
    legend: { show: false },
    scales: { x: { time: false, range }, y: { range } },
    axes: axes(labels),
    series: [{}, { paths: () => null, points: { show: false } }],
    cursor: { x: false, y: false, points: { show: false }, drag: { x: false } },
    hooks: { draw: [draw], setCursor: [hover] },
  };
  return new uPlot(
    options,
    [0, 1].map((axis) => points.map((point) => point[axis])),
    parent,
  );
}

function maskExamples(step, { colours, examples }, labels) {
  const example = (files) =>
    el(
      "div.example",
      {},
      Object.entries(files).map(([part, name]) => picture(step, name, part)),
    );
  const key = (label, index) => el("span", {}, swatch({ colour: `rgb(${colours[index]})` }), label);
  return [
    el("div.classes", {}, labels.slice(0, MOST_IN_MATRIX).map(key)),
    el("div.examples", {}, examples.map(example)),
  ];
}

function picture(step, name, caption = name) {
  const src = fileOf(step, name);
  return src && el("figure.picture", {}, el("img", { src, alt: name }), el("figcaption", {}, caption));
}
