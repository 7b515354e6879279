// Emits the gradient of a layer norm's input.

fn along(row: Row) {
    let mean = moments(row.index * 2u);
    let scale = moments(row.index * 2u + 1u);
    var sums = vec2f();
    for (var column = row.first; column < row.end; column += LANES) {
        sums += upstream(row.start + column) * gain(column) * vec2f(1f, input(row.start + column) - mean);
    }
    sums = across(row.thread, sums, false) / f32(width());
    let shift = select(0f, sums.x, CENTRED);
    let stretch = sums.y * scale * scale;
    for (var column = row.first; column < row.end; column += LANES) {
        let index = row.start + column;
        emit(index, (upstream(index) * gain(column) - shift - (input(index) - mean) * stretch) * scale);
    }
}
