// A curve's numbers: decoding, smoothing and finding spikes.

/** A bucket is a spike if it strays this many times as far from the line as its neighbours do. */
const SPIKE = 5;
const NEIGHBOURS = 8;
/** Smoothing takes for noise what lies within this many ordinary jumps of a value. */
const NOISE = 4;
/** The fewest values over which an ordinary jump is measured. */
const SHORTEST_STRETCH = 64;

/** `count` numbers of 32 or 64 bits. */
function decodeFloats(base64, count) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  const view = new DataView(bytes.buffer);
  const [size, read] = text.length === 4 * count ? [4, view.getFloat32] : [8, view.getFloat64];
  return new Float64Array(count).map((_, index) => read.call(view, size * index, true));
}

function decodeSteps(strides = []) {
  const steps = [];
  for (const [stride, count] of strides) {
    for (let index = 0; index < count; index++) steps.push((steps.at(-1) ?? 0) + stride);
  }
  return steps;
}

/**
 * A curve with each bucket's last step, and its mean, least and greatest value. Unthinned, those are one.
 * `gaps` are steps at which it was not finite, and `breaks` the positions at which its line starts anew after them.
 */
function decoded(curve) {
  if (!curve.decoded) {
    const [steps, gaps] = [decodeSteps(curve.strides), decodeSteps(curve.gaps?.strides)];
    if (curve.gaps?.first < gaps[0]) gaps.unshift(curve.gaps.first);
    const mean = decodeFloats(curve.mean, steps.length);
    const [low, high] = [curve.low, curve.high].map((it) => (it ? decodeFloats(it, steps.length) : mean));
    const isThinned = low !== mean;
    const breaks = breaksOf(steps, gaps, isThinned);
    curve.decoded = { steps, first: curve.first, mean, low, high, isThinned, gaps, breaks };
  }
  return curve.decoded;
}

function breaksOf(steps, gaps, isThinned) {
  const after = (gap) => {
    const index = nearestIndex(steps, gap);
    return steps[index] < gap ? index + 1 : index;
  };
  const stride = (index) => steps[index] - steps[index - 1] || Infinity;
  // A bucket with the odd gap in it still has its mean.
  const isOpen = (index) => !isThinned || stride(index) > 2 * Math.min(stride(index - 1), stride(index + 1));
  return new Set(gaps.map(after).filter(isOpen));
}

const lastStep = ({ steps, gaps }) => Math.max(steps.at(-1) ?? 0, gaps.at(-1) ?? 0);

/** For each position, how far apart neighbours ordinarily are. Of the stretches around it, the calmest counts. */
function ordinaryJumps(values, reach) {
  const count = Math.max(1, Math.floor(values.length / Math.max(reach, SHORTEST_STRETCH)));
  const length = values.length / count;
  const ordinary = Array.from({ length: count }, (_, index) => {
    const stretch = values.subarray(index * length, (index + 1) * length);
    const jumps = stretch.subarray(1).map((value, before) => Math.abs(value - stretch[before]));
    // Even in a short stretch, the two jumps of a spike are not ordinary.
    return jumps.sort()[Math.min(Math.floor(0.9 * jumps.length), jumps.length - 3)] ?? 0;
  });
  const calmest = ordinary.map((_, index) => Math.min(...ordinary.slice(Math.max(0, index - 1), index + 2)));
  return (index) => calmest[Math.floor(index / length)];
}

/**
 * The mean of the values up to `reach` away that differ from each by no more than noise: a sigma filter.
 * Its window is centred, so the line does not lag, yet a spike or a divergence stays at its own updates.
 */
function smoothed(values, reach) {
  if (reach === 0) return values;
  const jumpAt = ordinaryJumps(values, reach);
  return values.map((own, index) => {
    // At the start, where a loss falls fast, a window that reached only forwards would hide the fall.
    const [near, noise] = [Math.min(reach, index), NOISE * jumpAt(index)];
    let [offset, count] = [0, 0];
    for (let at = index - near, end = Math.min(values.length, index + near + 1); at < end; at++) {
      const difference = values[at] - own;
      if (Math.abs(difference) <= noise) (offset += difference), count++;
    }
    return own + offset / count;
  });
}

/** The positions at which `extreme` is a spike away from `line`. */
function spikes(extreme, line) {
  const [away, found] = [extreme.map((value, index) => Math.abs(value - line[index])), []];
  away.forEach((distance, index) => {
    const [from, to] = [Math.max(0, index - NEIGHBOURS), Math.min(away.length, index + NEIGHBOURS + 1)];
    // Summed anew each time, as a running sum would lose all that follows a huge value.
    let others = 0;
    for (let at = from; at < to; at++) if (at !== index) others += away[at];
    if (distance * (to - from - 1) > SPIKE * others) found.push(index);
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

/** The least and greatest value of `lines` from one step to another, if they have any there. */
function valueRange(lines, [from, to], isLog) {
  let [least, greatest] = [Infinity, -Infinity];
  for (const { steps, low, high, line } of lines) {
    if (!steps.length || steps[0] > to || steps.at(-1) < from) continue;
    for (let index = nearestIndex(steps, from), last = nearestIndex(steps, to); index <= last; index++) {
      // On a logarithmic axis, the odd batch with almost no loss would take up most of the room.
      const value = isLog ? Math.max(low[index], line[index] / 3) : low[index];
      if (!isLog || value > 0) least = Math.min(least, value);
      greatest = Math.max(greatest, high[index]);
    }
  }
  return least <= greatest ? [least, greatest] : null;
}
