// The gradient of an embedding, without atomics: a workgroup finds the tokens that have its ID, and adds
// up to 256 columns of their rows in order.

const THREADS = 64u;

var<workgroup> matches: array<u32, THREADS>;

fn work(group: u32, thread: u32) {
    let id = group / SLABS;
    let columns = (group % SLABS * 4u + vec4u(0u, 1u, 2u, 3u)) * THREADS + thread;
    var sums = vec4f();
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
                let at = (start + word * 32u + firstTrailingBit(bits)) * WIDTH + min(columns, vec4(WIDTH - 1u));
                sums += vec4f(upstream(at.x), upstream(at.y), upstream(at.z), upstream(at.w));
            }
        }
    }
    for (var turn = 0u; turn < 4u; turn++) {
        if columns[turn] < WIDTH {
            emit(in_table(id, columns[turn]), sums[turn]);
        }
    }
}
