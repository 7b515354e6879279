// Mixes the values for 32 queries, rescaling the sums whenever a larger score turns up.

fn put(operand: u32, index: u32, value: f32) {
    put_mixed(index, value);
}

fn scale_sums(sums: ptr<function, array<mat4x4f, CHUNKS>>, factors: vec4f) {
    for (var chunk = 0u; chunk < CHUNKS; chunk++) {
        let old = (*sums)[chunk];
        (*sums)[chunk] = mat4x4f(old[0] * factors, old[1] * factors, old[2] * factors, old[3] * factors);
    }
}

fn work(group: u32, thread: u32) {
    head = begin(group, thread, HEADS, true);
    var sums: array<mat4x4f, CHUNKS>;
    var peak = vec4f(-1e30f);
    var total = vec4f();
    for (var first_key = 0u; first_key < keys_seen(); first_key += 32u) {
        let key = first_key + lane % 8u * 4u;
        var scores = dot_products(QUERIES, KEYS, first_key) * SCALE;
        var highest = peak;
        for (var j = 0u; j < 4u; j++) {
            highest = select(highest, max(highest, scores[j]), sees(own, vec4(key + j)));
        }
        highest = across(highest, true);
        let fade = exp(peak - highest);
        peak = highest;
        total *= fade;
        for (var j = 0u; j < 4u; j++) {
            let weight = select(vec4f(), exp(scores[j] - peak), sees(own, vec4(key + j)));
            total += weight;
            scores[j] = weight * dropout_factors(own, vec4(key + j));
        }
        scale_sums(&sums, fade);
        mix_in(&sums, scores, VALUES, first_key);
    }
    total = select(vec4f(1f), across(total, false), own < vec4(query_count));
    scale_sums(&sums, 1f / total);
    put_sums(sums, UPSTREAM);
    let log_sums = peak + log(total);
    for (var i = 0u; lane % 8u == 0u && i < 4u && own[i] < tokens(); i++) {
        put_log_sum(query_index(own[i]), log_sums[i]);
    }
}
