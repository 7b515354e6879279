// A row's largest logit, and the sum of the exponentials once that is taken off.

fn peak_and_total(row: Row) -> vec2f {
    var peak = LOWEST;
    for (var column = row.first; column < row.end; column += LANES) {
        peak = max(peak, logits(row.start + column));
    }
    peak = across(row.thread, vec2f(peak), true).x;
    var total = 0f;
    for (var column = row.first; column < row.end; column += LANES) {
        total += exponential(logits(row.start + column) - peak);
    }
    return vec2f(peak, sum_across(row.thread, total));
}
