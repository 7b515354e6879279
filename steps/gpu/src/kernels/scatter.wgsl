// The gradient of an embedding, without atomics: a workgroup finds the tokens that have its ID, and adds
// their rows in order.

const THREADS = 64u;
const SHARE = (WIDTH + THREADS - 1u) / THREADS;

var<workgroup> matches: array<u32, THREADS>;

fn work(id: u32, thread: u32) {
    var sums: array<f32, SHARE>;
    // A table of panels has columns of padding.
    let end = select(0u, tokens(), id < entries());
    for (var start = 0u; start < end; start += THREADS * 32u) {
        let own = start + thread * 32u;
        var found = 0u;
        for (var token = own; token < min(own + 32u, end); token++) {
            found |= u32(ids(token) == id) << (token - own);
        }
        workgroupBarrier();
        matches[thread] = found;
        workgroupBarrier();
        for (var word = 0u; word < min(THREADS, divide_up(end - start, 32u)); word++) {
            for (var bits = matches[word]; bits != 0u; bits &= bits - 1u) {
                let token = start + word * 32u + firstTrailingBit(bits);
                for (var turn = 0u; turn < SHARE; turn++) {
                    sums[turn] += upstream(token * WIDTH + min(turn * THREADS + thread, WIDTH - 1u));
                }
            }
        }
    }
    for (var turn = 0u; turn < SHARE; turn++) {
        if turn * THREADS + thread < WIDTH {
            emit(in_table(id, turn * THREADS + thread), sums[turn]);
        }
    }
}
