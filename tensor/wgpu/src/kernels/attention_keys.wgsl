// The gradients of 32 keys and values, from all the query heads that share them, in order.

fn put(operand: u32, index: u32, value: f32) {
    if operand == KEYS {
        put_keys(index, value);
    } else {
        put_values(index, value);
    }
}

fn work(group: u32, thread: u32) {
    const SHARERS = HEADS / KEY_HEADS;
    let key_head = begin(group, thread, KEY_HEADS, false);
    let end = select(0u, query_count, first_own < key_count);
    var key_sums: array<mat4x4f, CHUNKS>;
    var value_sums: array<mat4x4f, CHUNKS>;
    for (var sharer = 0u; sharer < SHARERS; sharer++) {
        head = key_head * SHARERS + sharer;
        for (var first_query = select(0u, first_own, CAUSAL); first_query < end; first_query += 32u) {
            var weights = dot_products(KEYS, QUERIES, first_query);
            var slopes = dot_products(VALUES, UPSTREAM, first_query);
            for (var j = 0u; j < 4u; j++) {
                let query = first_query + lane % 8u * 4u + j;
                let is_seen = sees(vec4(query), own);
                let factors = dropout_factors(vec4(query), own);
                let weight = exp(weights[j] * SCALE - log_sums(query_index(query)));
                let slope = weight * (slopes[j] * factors - shifts(query_index(query)));
                weights[j] = select(vec4f(), weight * factors, is_seen);
                slopes[j] = select(vec4f(), slope * SCALE, is_seen);
            }
            mix_in(&value_sums, weights, UPSTREAM, first_query);
            mix_in(&key_sums, slopes, QUERIES, first_query);
        }
    }
    put_sums(key_sums, KEYS);
    put_sums(value_sums, VALUES);
}
