// The gradient of 32 queries. It also writes each one's `upstream . mixed`, for the pass over the keys.

fn put(operand: u32, index: u32, value: f32) {
    put_queries(index, value);
}

fn work(group: u32, thread: u32) {
    head = begin(group, thread, HEADS, true);
    var shifts = vec4f();
    var log_totals = vec4f();
    for (var i = 0u; i < 4u; i++) {
        let query = query_index(own[i]);
        log_totals[i] = log_sums(query);
        for (var number = lane % 8u; number < HEAD; number += 8u) {
            shifts[i] += upstream(query * HEAD + number) * mixed(query * HEAD + number);
        }
    }
    shifts = across(shifts, false);
    for (var i = 0u; lane % 8u == 0u && i < 4u && own[i] < tokens(); i++) {
        put_shift(query_index(own[i]), shifts[i]);
    }

    var sums: array<mat4x4f, CHUNKS>;
    for (var first_key = 0u; first_key < keys_seen(); first_key += 32u) {
        var scores = dot_products(QUERIES, KEYS, first_key);
        var slopes = dot_products(UPSTREAM, VALUES, first_key);
        for (var j = 0u; j < 4u; j++) {
            let key = vec4(first_key + lane % 8u * 4u + j);
            let slope = exp(scores[j] * SCALE - log_totals) * (slopes[j] * dropout_factors(own, key) - shifts);
            slopes[j] = select(vec4f(), slope * SCALE, sees(own, key));
        }
        mix_in(&sums, slopes, KEYS, first_key);
    }
    put_sums(sums, QUERIES);
}
