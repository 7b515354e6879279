// A curve's numbers: decoding, smoothing and finding spikes.

/** A bucket is a spike if it strays this many times as far from the line as its neighbours do. */
const SPIKE = 5;
const NEIGHBOURS = 8;

function decodeFloats(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  const view = new DataView(bytes.buffer);
  return new Float64Array(text.length / 4).map((_, index) => view.getFloat32(4 * index, true));
}

/** A curve with each bucket's last step, and its mean, least and greatest value. Unthinned, those are one. */
function decoded(curve) {
  if (!curve.decoded) {
    const steps = [];
    for (const [stride, count] of curve.strides) {
      for (let index = 0; index < count; index++) steps.push((steps.at(-1) ?? 0) + stride);
    }
    const mean = decodeFloats(curve.mean);
    const [low, high] = [curve.low, curve.high].map((it) => (it ? decodeFloats(it) : mean));
    curve.decoded = { steps, mean, low, high, isThinned: low !== mean };
  }
  return curve.decoded;
}

/** `sums[n]` is the sum of the first n values. */
function runningSums(values) {
  const sums = new Float64Array(values.length + 1);
  values.forEach((value, index) => (sums[index + 1] = sums[index] + value));
  return sums;
}

/** The mean of the values up to `reach` away. The window is centred, so that the line does not lag. */
function smoothed(values, reach) {
  if (reach === 0) return values;
  const sums = runningSums(values);
  return values.map((_, index) => {
    // At the start, where a loss falls fast, a window that reached only forwards would hide the fall.
    const near = Math.min(reach, index);
    const [from, to] = [index - near, Math.min(values.length, index + near + 1)];
    return (sums[to] - sums[from]) / (to - from);
  });
}

/** The positions at which `extreme` is a spike away from `line`. */
function spikes(extreme, line) {
  const away = extreme.map((value, index) => Math.abs(value - line[index]));
  const [sums, found] = [runningSums(away), []];
  away.forEach((distance, index) => {
    const [from, to] = [Math.max(0, index - NEIGHBOURS), Math.min(away.length, index + NEIGHBOURS + 1)];
    if (distance * (to - from - 1) > SPIKE * (sums[to] - sums[from] - distance)) found.push(index);
  });
  return found;
}

/** The position of the step that is nearest to `step`. */
function nearestIndex(steps, step) {
  let [low, high] = [0, steps.length - 1];
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    steps[middle] < step ? (low = middle) : (high = middle);
  }
  return step - steps[low] <= steps[high] - step ? low : high;
}

/** The least and greatest value of `lines` from one step to another. */
function valueRange(lines, [from, to], isLog) {
  let [least, greatest] = [Infinity, -Infinity];
  for (const { steps, low, high, line } of lines) {
    if (steps[0] > to || steps.at(-1) < from) continue;
    for (let index = nearestIndex(steps, from), last = nearestIndex(steps, to); index <= last; index++) {
      // On a logarithmic axis, the odd batch with almost no loss would take up most of the room.
      const value = isLog ? Math.max(low[index], line[index] / 3) : low[index];
      if (!isLog || value > 0) least = Math.min(least, value);
      greatest = Math.max(greatest, high[index]);
    }
  }
  return least <= greatest ? [least, greatest] : [1, 10];
}
