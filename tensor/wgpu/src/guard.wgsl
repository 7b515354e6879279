// Mesa's llvmpipe gives all the loops of a thread 65,535 turns together. After those, it silently ends each
// loop after one turn. So a last loop shows whether all before it were whole.

// The compiler cannot know that `one` is 1, and so has to keep the loop.
fn guard(one: u32) {
    var power = 1u;
    for (var turn = 0u; turn < 4u * one; turn++) {
        power *= 3u;
    }
    if power != 81u {
        raise_alarm(0u, 1f);
    }
}
