// Adds up the chunks of each range. One more workgroup, if there is one, adds up all and sets the dial.

fn work(group: u32, thread: u32) {
    let is_whole = group == ranges();
    let end = first_chunks(min(group + 1u, ranges()));
    var sum = 0f;
    for (var chunk = select(first_chunks(group), 0u, is_whole) + thread; chunk < end; chunk += THREADS) {
        sum += chunk_sums(chunk);
    }
    sum = sum_across(thread, sum);
    if thread == 0u && is_whole {
        let has_halted = dial(4u) > 0f && dial(1u) > 0f;
        set_dial(0u, scale_of(sum));
        set_dial(1u, f32(has_halted || !is_finite(sum)));
    } else if thread == 0u {
        put_range_sum(group, sum);
    }
}
