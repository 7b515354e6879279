// A product of f16 factors on the matrix instructions, added up in f32. Eight subgroups, four down and two
// across, keep their parts of the tile as fragments of SIDE by SIDE. Where the driver makes subgroups
// narrower than it may, the further ones only help to load.
//
// `// DECLARE`, `// MULTIPLY` and `// SHIFT` are replaced by a statement for each fragment. wgpu allows no
// matrix instruction under an `if` that it cannot prove uniform.

const STEP = 32u;
// The spare numbers keep the lines aligned and spread them over the banks.
const LEFT_LINE = STEP + 8u;
const RIGHT_LINE = WIDTH + 8u;
const FRAGMENT = SIDE * SIDE;
const FRAGMENTS_ACROSS = WIDTH / 2u / SIDE;

var<workgroup> lefts: array<f16, HEIGHT * LEFT_LINE>;
var<workgroup> rights: array<f16, STEP * RIGHT_LINE>;
// The ninth fragment takes what the further subgroups store.
var<workgroup> spilled: array<f32, 9u * FRAGMENT>;

fn work(group: u32, thread: u32) {
    let tile = tile_of(group);
    let top = subgroup / 2u * (HEIGHT / 4u);
    let near = subgroup % 2u * (WIDTH / 2u);
    // DECLARE
    for (var start = tile.start; start < tile.end; start += STEP) {
        for (var load = thread; load < HEIGHT * STEP; load += THREADS) {
            let at = select(vec2u(load % HEIGHT, load / HEIGHT), vec2u(load / STEP, load % STEP), LEFT_ALONG_DEPTH);
            lefts[at.x * LEFT_LINE + at.y] = f16(left_at(tile, at.x, start + at.y));
        }
        for (var load = thread; load < STEP * WIDTH; load += THREADS) {
            let at = select(vec2u(load % WIDTH, load / WIDTH), vec2u(load / STEP, load % STEP), RIGHT_ALONG_DEPTH);
            rights[at.y * RIGHT_LINE + at.x] = f16(right_at(tile, at.x, start + at.y));
        }
        workgroupBarrier();
        for (var k = 0u; k < STEP && subgroup < 8u; k += SIDE) {
            // MULTIPLY
        }
        workgroupBarrier();
    }
    // Only through memory can a thread learn which sums it holds.
    for (var fragment = 0u; fragment < HEIGHT / 4u / SIDE * FRAGMENTS_ACROSS; fragment++) {
        coopStoreT(sum0, &spilled[min(subgroup, 8u) * FRAGMENT], SIDE);
        // SHIFT
        workgroupBarrier();
        for (var index = thread; index < 8u * FRAGMENT; index += THREADS) {
            let owner = index / FRAGMENT;
            let down = owner / 2u * (HEIGHT / 4u) + fragment / FRAGMENTS_ACROSS * SIDE + index % FRAGMENT / SIDE;
            let across = owner % 2u * (WIDTH / 2u) + fragment % FRAGMENTS_ACROSS * SIDE + index % SIDE;
            store(tile, down, across, spilled[index]);
        }
        workgroupBarrier();
    }
}
