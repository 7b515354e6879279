// What the passes of attention share. Scores never reach memory.
//
// A workgroup owns 32 tokens of one head and meets the others 32 at a time. Each of its 8 by 8 threads
// holds a block of 4 by 4: `block[j]` is a vector over four own tokens, and j counts other tokens or the
// numbers of a head. Heads of any width go through workgroup memory in chunks of 32.

const THREADS = 64u;
const CHUNKS = (HEAD + 31u) / 32u;
const QUAD = vec4u(0u, 1u, 2u, 3u);

const QUERIES = 0u;
const KEYS = 1u;
const VALUES = 2u;
const UPSTREAM = 3u;

var<workgroup> lefts: array<vec4f, 32 * 9>;
var<workgroup> rights: array<vec4f, 32 * 9>;
var<workgroup> lane_values: array<vec4f, THREADS>;

var<private> lane: u32;
var<private> example: u32;
var<private> head: u32;
// The first of the own tokens, and this thread's four.
var<private> first_own: u32;
var<private> own: vec4u;
// The real queries and keys of the example.
var<private> query_count: u32;
var<private> key_count: u32;

// Returns which of an example's `heads` the workgroup has. Causal blocks that see most come first.
fn begin(group: u32, thread: u32, heads: u32, descending: bool) -> u32 {
    let blocks = divide_up(tokens(), 32u);
    let pairs = workgroups() / blocks;
    let block = group / pairs;
    lane = thread;
    example = group % pairs / heads;
    first_own = select(block, blocks - 1u - block, descending) * 32u;
    own = first_own + thread / 8u * 4u + QUAD;
    query_count = clamp(lengths(example), 1u, tokens());
    key_count = min(start(0u) + query_count, key_rows());
    return group % heads;
}

// Where a query's log-sum-exp, seed and the like lie.
fn query_index(token: u32) -> u32 {
    return (example * tokens() + min(token, tokens() - 1u)) * HEADS + head;
}

fn offset(operand: u32, token: u32) -> u32 {
    if operand == QUERIES {
        return (example * tokens() + token) * QUERY_STRIDE + head * HEAD;
    } else if operand == UPSTREAM {
        return query_index(token) * HEAD;
    }
    return (example * key_rows() + token) * KEY_STRIDE + head / (HEADS / KEY_HEADS) * HEAD;
}

// It is zero for padding and past the head's end.
fn fetch(operand: u32, token: u32, number: u32) -> f32 {
    let is_real = (token < select(query_count, key_count, operand == KEYS || operand == VALUES)) & (number < HEAD);
    let index = select(0u, offset(operand, token) + number, is_real);
    var value: f32;
    switch operand {
        case QUERIES { value = queries(index); }
        case KEYS { value = keys(index); }
        case VALUES { value = values(index); }
        default { value = upstream(index); }
    }
    return select(0f, value, is_real);
}

fn fetch_tokens(operand: u32, token: u32, number: u32) -> vec4f {
    return vec4f(
        fetch(operand, token, number),
        fetch(operand, token + 1u, number),
        fetch(operand, token + 2u, number),
        fetch(operand, token + 3u, number),
    );
}

fn multiply(before: mat4x4f, terms: u32) -> mat4x4f {
    workgroupBarrier();
    var sums = before;
    for (var k = 0u; k < terms; k++) {
        sums = add_outer(sums, lefts[k * 9u + lane / 8u], rights[k * 9u + lane % 8u]);
    }
    workgroupBarrier();
    return sums;
}

// The dot products of the own tokens of one operand with 32 tokens of another.
fn dot_products(owned: u32, other: u32, first_other: u32) -> mat4x4f {
    var sums = mat4x4f();
    for (var first = 0u; first < HEAD; first += 32u) {
        for (var load = lane; load < 256u; load += THREADS) {
            let number = load % 32u;
            let quad = load / 32u;
            lefts[number * 9u + quad] = fetch_tokens(owned, first_own + quad * 4u, first + number);
            rights[number * 9u + quad] = fetch_tokens(other, first_other + quad * 4u, first + number);
        }
        sums = multiply(sums, min(32u, HEAD - first));
    }
    return sums;
}

// Adds 32 tokens of an operand to each own token's sums, with these weights.
fn mix_in(sums: ptr<function, array<mat4x4f, CHUNKS>>, weights: mat4x4f, operand: u32, first_other: u32) {
    let line = lane % 8u * 4u * 9u + lane / 8u;
    lefts[line] = weights[0];
    lefts[line + 9u] = weights[1];
    lefts[line + 18u] = weights[2];
    lefts[line + 27u] = weights[3];
    for (var chunk = 0u; chunk < CHUNKS; chunk++) {
        for (var load = lane; load < 256u; load += THREADS) {
            let token = first_other + load / 8u;
            let number = chunk * 32u + load % 8u * 4u;
            rights[load / 8u * 9u + load % 8u] = vec4f(
                fetch(operand, token, number),
                fetch(operand, token, number + 1u),
                fetch(operand, token, number + 2u),
                fetch(operand, token, number + 3u),
            );
        }
        (*sums)[chunk] = multiply((*sums)[chunk], 32u);
    }
}

// Joins the values of the eight threads that have the same own tokens.
fn across(value: vec4f, is_maximum: bool) -> vec4f {
    lane_values[lane] = value;
    workgroupBarrier();
    var joined = lane_values[lane / 8u * 8u];
    for (var other = 1u; other < 8u; other++) {
        let next = lane_values[lane / 8u * 8u + other];
        joined = select(joined + next, max(joined, next), is_maximum);
    }
    workgroupBarrier();
    return joined;
}

// The end of the keys that any own query sees.
fn keys_seen() -> u32 {
    let seen = select(key_count, min(key_count, start(0u) + first_own + 32u), CAUSAL);
    return select(0u, seen, first_own < query_count);
}

fn sees(query: vec4u, key: vec4u) -> vec4<bool> {
    let is_earlier = vec4(!CAUSAL) | (key <= start(0u) + query);
    return (query < vec4(query_count)) & (key < vec4(key_count)) & is_earlier;
}

fn dropout_factors(query: vec4u, key: vec4u) -> vec4f {
    var factors = vec4f(1f);
    for (var i = 0u; DROPS && i < 4u; i++) {
        let at = ((example * HEADS + head) * tokens() + min(query[i], tokens() - 1u)) * 2u;
        factors[i] = kept(vec2u(seeds(at), seeds(at + 1u)), key[i]);
    }
    return factors;
}

// Writes the own tokens' sums to their places in an array that is laid out like `operand`.
fn put_sums(sums: array<mat4x4f, CHUNKS>, operand: u32) {
    var copy = sums;
    for (var index = 0u; index < CHUNKS * 16u; index++) {
        let number = index / 16u * 32u + lane % 8u * 4u + index % 4u;
        let token = own.x + index / 4u % 4u;
        if number < HEAD && token < tokens() {
            put(operand, offset(operand, token) + number, copy[index / 16u][index % 4u][index / 4u % 4u]);
        }
    }
}
