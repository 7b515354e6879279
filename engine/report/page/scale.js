// A chart's axis of values. The library labels no axis past about 1e17, so it sees only shares of the height.

/** `share` gives a value's place, from 0 at `low` to 1 at `high`, and `value` is its inverse. */
function valueScale([low, high], isLog) {
  // Halved, the distance between any two numbers is finite.
  const [forth, back] = isLog ? [Math.log10, (it) => 10 ** it] : [(it) => it / 2, (it) => it * 2];
  const [from, length] = [forth(low), forth(high) - forth(low)];
  return {
    // A canvas drops a line whose end is too far away.
    share: (value) => (isLog && value <= 0 ? -1 : Math.max(-1e3, Math.min((forth(value) - from) / length, 1e3))),
    value: (share) => back(from + share * length),
    ticks: (isLog ? logTicks : linearTicks)(low, high),
  };
}

/** A range with some room at its ends. */
function padded([low, high], isLog) {
  const factor = Math.max(1.15, 10 ** ((Math.log10(high) - Math.log10(low)) * 0.03));
  const room = high / 16 - low / 16 || Math.abs(high) / 2 || 1;
  const ends = isLog ? [low / factor || low, high * factor] : [low - room, high + room];
  if (!isLog && low >= 0) ends[0] = Math.max(ends[0], 0);
  return ends.map((end) => Math.max(-Number.MAX_VALUE, Math.min(end, Number.MAX_VALUE)));
}

/** Three to six round values. */
function linearTicks(low, high) {
  const least = high / 6 - low / 6;
  const stride = [1, 2, 2.5, 5, 10].map((it) => it * 10 ** Math.floor(Math.log10(least))).find((it) => it >= least);
  const first = Math.ceil(low / stride);
  return Array.from({ length: 7 }, (_, index) => (first + index) * stride).filter((it) => it <= high);
}

/** Round values on a logarithmic axis, as dense as fit. */
function logTicks(low, high) {
  const decades = Math.log10(high) - Math.log10(low);
  const factors = decades < 1.2 ? [1, 1.5, 2, 3, 5, 7] : decades < 2.6 ? [1, 2, 5] : [1];
  const [stride, ticks] = [Math.ceil(decades / 7) || 1, []];
  for (let power = Math.floor(Math.log10(low) / stride) * stride; 10 ** power <= high; power += stride) {
    ticks.push(...factors.map((factor) => factor * 10 ** power).filter((it) => it >= low && it <= high));
  }
  return ticks.length > 1 ? ticks : linearTicks(low, high);
}

/** If the greatest needs an exponent, so do the others, as `1T` under `1e+16` is hard to read. */
function tickLabels(ticks) {
  const isHuge = ticks.some((value) => Math.abs(value) >= 1e15);
  const power = (value) => Number(value.toPrecision(6)).toExponential();
  return ticks.map((value) => (isHuge && Math.abs(value) >= 1000 ? power(value) : tick(value)));
}
