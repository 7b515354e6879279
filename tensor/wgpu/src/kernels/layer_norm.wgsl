// Emits the normalised rows times the gain, and writes each row's mean and inverse deviation.

fn along(row: Row) {
    var mean = 0f;
    if CENTRED {
        for (var column = row.first; column < row.end; column += LANES) {
            mean += input(row.start + column);
        }
        mean = sum_across(row.thread, mean) / f32(width());
    }
    var squares = 0f;
    for (var column = row.first; column < row.end; column += LANES) {
        let centred = input(row.start + column) - mean;
        squares = fma(centred, centred, squares);
    }
    let scale = 1f / sqrt(sum_across(row.thread, squares) / f32(width()) + EPSILON);
    for (var column = row.first; column < row.end; column += LANES) {
        emit(row.start + column, (input(row.start + column) - mean) * scale * gain(column));
    }
    if row.leads {
        put_moment(row.index * 2u, mean);
        put_moment(row.index * 2u + 1u, scale);
    }
}
