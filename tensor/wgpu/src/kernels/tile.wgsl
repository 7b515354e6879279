// A workgroup's share of a product: a tile of HEIGHT by WIDTH results, over one part of the depth.

// Which of the GROUPS matmuls it belongs to.
var<private> batch: u32;

struct Tile {
    row: u32,
    column: u32,
    part: u32,
    start: u32,
    end: u32,
}

fn tile_of(group: u32) -> Tile {
    let across = divide_up(STORED_COLUMNS, WIDTH);
    let down = divide_up(rows(), HEIGHT);
    let layer = group / (across * down);
    let part = layer / GROUPS;
    batch = layer % GROUPS;
    let start = part * part_len();
    return Tile(group / across % down * HEIGHT, group % across * WIDTH, part, start, min(depth(), start + part_len()));
}

// Past the last row or column these repeat it, which harms nothing and saves a branch.
fn left_at(tile: Tile, row: u32, k: u32) -> f32 {
    return select(0f, rounded(left(min(tile.row + row, rows() - 1u), min(k, tile.end - 1u))), k < tile.end);
}

fn right_at(tile: Tile, column: u32, k: u32) -> f32 {
    return select(0f, rounded(right(min(k, tile.end - 1u), min(tile.column + column, COLUMNS - 1u))), k < tile.end);
}

// A weight gradient's columns of padding are zero.
fn store(tile: Tile, down: u32, across: u32, sum: f32) {
    let row = tile.row + down;
    let column = tile.column + across;
    if row < rows() && column < STORED_COLUMNS {
        deliver(tile.part, place(row, column), select(0f, sum, column < COLUMNS));
    }
}
