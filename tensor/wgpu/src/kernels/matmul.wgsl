// A matrix product. The factors pass through workgroup memory STEP terms at a time, while the next are
// already being loaded. Each thread keeps up to two by two blocks of 4 by 4 sums in registers.

const THREADS = DOWN * ACROSS;
const STEP = 16u;
const LEFT_QUADS = HEIGHT / 4u;
const RIGHT_QUADS = WIDTH / 4u;
const LEFT_LOADS = STEP * LEFT_QUADS / THREADS;
const RIGHT_LOADS = STEP * RIGHT_QUADS / THREADS;
const IS_TALL = LEFT_QUADS > DOWN;
const IS_WIDE = RIGHT_QUADS > ACROSS;

// A spare quad in each line spreads the stores of one term over the banks.
var<workgroup> lefts: array<vec4<Factor>, STEP * (LEFT_QUADS + 1u)>;
var<workgroup> rights: array<vec4<Factor>, STEP * (RIGHT_QUADS + 1u)>;

// The quad and the term of a load, such that neighbouring threads read neighbouring numbers.
fn slot(load: u32, quads: u32, along_depth: bool) -> vec2u {
    return select(vec2u(load % quads, load / quads), vec2u(load / STEP, load % STEP), along_depth);
}

struct Loads {
    lefts: array<vec4f, LEFT_LOADS>,
    rights: array<vec4f, RIGHT_LOADS>,
}

fn load(tile: Tile, thread: u32, start: u32) -> Loads {
    var loads: Loads;
    for (var turn = 0u; turn < LEFT_LOADS; turn++) {
        let at = slot(turn * THREADS + thread, LEFT_QUADS, LEFT_ALONG_DEPTH);
        for (var lane = 0u; lane < 4u; lane++) {
            loads.lefts[turn][lane] = left_at(tile, at.x * 4u + lane, start + at.y);
        }
    }
    for (var turn = 0u; turn < RIGHT_LOADS; turn++) {
        let at = slot(turn * THREADS + thread, RIGHT_QUADS, RIGHT_ALONG_DEPTH);
        for (var lane = 0u; lane < 4u; lane++) {
            loads.rights[turn][lane] = right_at(tile, at.x * 4u + lane, start + at.y);
        }
    }
    return loads;
}

fn store_block(tile: Tile, quad_down: u32, quad_across: u32, block: mat4x4f) {
    var sums = block;
    for (var index = 0u; index < 16u; index++) {
        store(tile, quad_down * 4u + index / 4u, quad_across * 4u + index % 4u, sums[index / 4u][index % 4u]);
    }
}

fn work(group: u32, thread: u32) {
    let tile = tile_of(group);
    let y = thread / ACROSS;
    let x = thread % ACROSS;
    var sums: array<mat4x4f, 4>;
    var loads = load(tile, thread, tile.start);
    for (var start = tile.start; start < tile.end; start += STEP) {
        for (var turn = 0u; turn < LEFT_LOADS; turn++) {
            let at = slot(turn * THREADS + thread, LEFT_QUADS, LEFT_ALONG_DEPTH);
            lefts[at.y * (LEFT_QUADS + 1u) + at.x] = vec4<Factor>(loads.lefts[turn]);
        }
        for (var turn = 0u; turn < RIGHT_LOADS; turn++) {
            let at = slot(turn * THREADS + thread, RIGHT_QUADS, RIGHT_ALONG_DEPTH);
            rights[at.y * (RIGHT_QUADS + 1u) + at.x] = vec4<Factor>(loads.rights[turn]);
        }
        workgroupBarrier();
        if start + STEP < tile.end {
            loads = load(tile, thread, start + STEP);
        }
        for (var k = 0u; k < STEP; k++) {
            let top = vec4f(lefts[k * (LEFT_QUADS + 1u) + y]);
            let near = vec4f(rights[k * (RIGHT_QUADS + 1u) + x]);
            sums[0] = add_outer(sums[0], near, top);
            if IS_TALL {
                let bottom = vec4f(lefts[k * (LEFT_QUADS + 1u) + DOWN + y]);
                sums[1] = add_outer(sums[1], near, bottom);
                if IS_WIDE {
                    let far = vec4f(rights[k * (RIGHT_QUADS + 1u) + ACROSS + x]);
                    sums[2] = add_outer(sums[2], far, top);
                    sums[3] = add_outer(sums[3], far, bottom);
                }
            }
        }
        workgroupBarrier();
    }
    store_block(tile, y, x, sums[0]);
    if IS_TALL {
        store_block(tile, DOWN + y, x, sums[1]);
    }
    if IS_WIDE {
        store_block(tile, y, ACROSS + x, sums[2]);
        store_block(tile, DOWN + y, ACROSS + x, sums[3]);
    }
}
