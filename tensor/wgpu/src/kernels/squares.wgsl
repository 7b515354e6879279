// The sum of the squares in each chunk.

fn work(group: u32, thread: u32) {
    let chunk = first_chunk() + group;
    let start = chunks(chunk * 3u);
    let len = chunks(chunk * 3u + 1u);
    var sum = 0f;
    for (var at = thread; at < len; at += THREADS) {
        let value = swept(start + at);
        sum = fma(value, value, sum);
    }
    sum = sum_across(thread, sum);
    if thread == 0u {
        put_chunk_sum(chunk, sum);
    }
}
