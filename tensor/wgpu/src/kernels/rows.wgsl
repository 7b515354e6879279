// Gives each row of `width()` numbers to LANES threads, which call `along` together.

struct Row {
    index: u32,
    // Where it starts in the matrix.
    start: u32,
    // This thread's columns are `first`, `first + LANES` and so on, below `end`.
    first: u32,
    end: u32,
    // Whether this thread writes what there is one of for each row.
    leads: bool,
    thread: u32,
}

fn work(group: u32, thread: u32) {
    let index = group * (THREADS / LANES) + thread / LANES;
    // Threads past the last row have no columns, but must reach the barriers.
    let exists = index < rows();
    let row = min(index, rows() - 1u);
    let lane = thread % LANES;
    along(Row(row, row * width(), lane, select(0u, width(), exists), exists && lane == 0u, thread));
}
