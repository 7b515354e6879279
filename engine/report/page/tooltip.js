// What a chart tells of the lines under the pointer.

const MOST_IN_TOOLTIP = 8;
/** In pixels: how far past its end a line is still read, and from how near a gap's mark is. */
const [PAST_END, NEAR_GAP] = [24, 4];

/** Each line's point that is nearest to the cursor's step, the nearest to the cursor first. A gap's value is NaN. */
function readingsAtCursor(plot, lines, scale) {
  const { left, top } = plot.cursor;
  const step = plot.posToVal(left, "x");
  const reading = (of, steps, index, value) => {
    const x = plot.valToPos(steps[index], "x");
    // A gap is where its cross is, above the chart.
    const y = plot.valToPos(Number.isNaN(value) ? 1 : scale.share(value), "y");
    const [across, distance] = [Math.abs(x - left), Math.hypot(x - left, y - top)];
    return { of, index, step: steps[index], value, across, distance };
  };
  const readings = lines.flatMap((of) => {
    const [index, gapIndex] = [of.steps, of.gaps].map((steps) => nearestIndex(steps, step));
    const point = of.steps.length > 0 && reading(of, of.steps, index, of.line[index]);
    const gap = of.gaps.length > 0 && reading(of, of.gaps, gapIndex, NaN);
    // Where points are a pixel apart, one gap among them could not be hit.
    const isGap = gap && (!point || gap.across < point.across || gap.across < NEAR_GAP);
    const nearest = isGap ? gap : point;
    return step > lastStep(of) && nearest.across > PAST_END ? [] : [nearest];
  });
  return readings.sort((a, b) => a.distance - b.distance);
}

function updatesOf({ of, index, step, value }) {
  if (!of.isThinned || Number.isNaN(value)) return `update ${number(step)}`;
  return `updates ${number(index ? of.steps[index - 1] + 1 : of.first)} to ${number(step)}`;
}

/** Lines need not have points at the same updates. Unless they do, each row names its own. */
function tooltipOf(readings) {
  const height = ({ value }) => (Number.isNaN(value) ? Number.MAX_VALUE : value);
  const listed = readings.slice(0, MOST_IN_TOOLTIP).sort((a, b) => height(b) - height(a));
  const isOneUpdate = new Set(listed.map(updatesOf)).size === 1;
  const row = (reading) => {
    const { of, index, value } = reading;
    const isGap = Number.isNaN(value);
    const range = !isGap && of.isThinned && `${number(of.low[index])} to ${number(of.high[index])}`;
    const exact = range || (!isGap && of.line !== of.mean && `raw ${number(of.mean[index])}`);
    return el(
      "tr",
      { class: reading === readings[0] && "nearest" },
      el("td", {}, swatch(of.trial), lineLabel(of)),
      !isOneUpdate && el("td.muted", {}, updatesOf(reading)),
      isGap ? el("td.number.gap", {}, NOT_FINITE) : el("td.number", {}, number(value)),
      el("td.number.muted", {}, exact),
    );
  };
  return [
    isOneUpdate && el("div.muted", {}, updatesOf(listed[0])),
    el("table", {}, listed.map(row)),
    readings.length > listed.length && el("div.muted", {}, `and ${readings.length - listed.length} more`),
  ];
}
