// Applies its range's rule to each number of each chunk.

fn work(group: u32, thread: u32) {
    if SCALED && dial(1u) > 0f {
        return;
    }
    let scale = select(1f, dial(0u), SCALED);
    let chunk = first_chunk() + group;
    let start = chunks(chunk * 3u);
    let len = chunks(chunk * 3u + 1u);
    let range = chunks(chunk * 3u + 2u);
    let shape = choices_bits(range * 2u);
    let constants = choices_bits(range * 2u + 1u);
    for (var at = thread; at < len; at += THREADS) {
        apply(shape, constants, scale, start + at);
    }
}
