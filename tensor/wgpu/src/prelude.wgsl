// What every kernel can use.

// Stands for minus infinity, which shader compilers may assume not to occur.
const LOWEST = -3e38f;

fn float(bits: u32) -> f32 {
    return bitcast<f32>(bits);
}

// Metal compiles with fast maths, under which comparisons may lose a NaN. So these look at the bits.
fn is_nan(value: f32) -> bool {
    return (bitcast<u32>(value) & 0x7fffffffu) > 0x7f800000u;
}

fn is_below(value: f32, bound: f32) -> bool {
    return (value < bound) & !is_nan(value) & !is_nan(bound);
}

fn is_finite(value: f32) -> bool {
    return (bitcast<u32>(value) & 0x7f800000u) != 0x7f800000u;
}

fn divide_up(count: u32, size: u32) -> u32 {
    return (count + size - 1u) / size;
}

// As `Number::exponential`, it is zero below -80 and stops growing at 88.
fn exponential(x: f32) -> f32 {
    return select(select(exp(min(x, 88f)), 0f, x < -80f), x, is_nan(x));
}

// Where an element lies in a matrix of `depth` rows that is stored as strips of 16 columns.
fn in_panels(depth: u32, row: u32, column: u32) -> u32 {
    return (column / 16u * depth + row) * 16u + column % 16u;
}

// The hash is the CPU's, so that both draw the same numbers.
fn hash(seed: vec2u, index: u32) -> u32 {
    var bits = index * 0x9e3779b9u + seed.x;
    bits = (bits ^ (bits >> 16u) ^ seed.y) * 0x85ebca6bu;
    return (bits ^ (bits >> 13u)) * 0xc2b2ae35u;
}

// Dropout's factor for one element.
fn dropout(seed: vec2u, index: u32, threshold: u32, scale: f32) -> f32 {
    return select(scale, 0f, hash(seed, index) < threshold);
}

// Adds `vector * factors[j]` to each `sums[j]`: the 16 multiply-adds that products are made of.
fn add_outer(sums: mat4x4f, vector: vec4f, factors: vec4f) -> mat4x4f {
    return mat4x4f(
        fma(vector, factors.xxxx, sums[0]),
        fma(vector, factors.yyyy, sums[1]),
        fma(vector, factors.zzzz, sums[2]),
        fma(vector, factors.wwww, sums[3]),
    );
}
