// Writes each row's loss, and emits its derivative by each logit.

fn along(row: Row) {
    let found = peak_and_total(row);
    let peak = found.x;
    let total = found.y;
    let counts = labels(row.index) < width();
    let label = min(labels(row.index), width() - 1u);
    let label_mass = class_weights(label) * (1f - SMOOTHING);
    let scale = (label_mass + SPREAD_MASS) / total;
    var distances = 0f;
    for (var column = row.first; column < row.end; column += LANES) {
        let distance = peak - logits(row.start + column);
        var slope = exponential(-distance) * scale - select(0f, label_mass, column == label);
        if SMOOTHING > 0f {
            slope -= class_weights(column) * SPREAD;
            distances += class_weights(column) * distance;
        }
        emit(row.start + column, select(0f, slope, counts));
    }
    var loss = (label_mass + SPREAD_MASS) * log(total) + label_mass * (peak - logits(row.start + label));
    if SMOOTHING > 0f {
        loss += SPREAD * sum_across(row.thread, distances);
    }
    if row.leads {
        put_loss(row.index, select(0f, loss, counts));
    }
}
