// Adds up two `terms` down each column, for each part of the rows, and hands the sums to `conclude`.

const DEPTH = THREADS / COLUMNS;

var<workgroup> column_sums: array<vec2f, THREADS>;

fn work(group: u32, thread: u32) {
    let strips = divide_up(width(), COLUMNS);
    let part = group / strips;
    let column = group % strips * COLUMNS + thread % COLUMNS;
    let end = select(0u, min(rows(), (part + 1u) * part_len()), column < width());
    var sums = vec2f();
    for (var row = part * part_len() + thread / COLUMNS; row < end; row += DEPTH) {
        sums += terms(row, column);
    }
    column_sums[thread] = sums;
    workgroupBarrier();
    if thread < COLUMNS && column < width() {
        for (var other = thread + COLUMNS; other < THREADS; other += COLUMNS) {
            sums += column_sums[other];
        }
        conclude(part, column, sums);
    }
}
