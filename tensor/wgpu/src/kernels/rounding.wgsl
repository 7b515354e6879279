// Rounding to the 16-bit formats, to nearest with ties to even. The built-in conversions promise neither
// that nor what an overflow gives.

fn to_f32(value: f32) -> f32 {
    return value;
}

fn to_bf16(value: f32) -> f32 {
    let bits = bitcast<u32>(value);
    return select(value, float((bits + 0x7fffu + ((bits >> 16u) & 1u)) & 0xffff0000u), is_finite(value));
}

fn to_fp16(value: f32) -> f32 {
    let bits = bitcast<u32>(value);
    let size = bits & 0x7fffffffu;
    let normal = float((bits + 0xfffu + ((bits >> 13u) & 1u)) & 0xffffe000u);
    let denormal = round(value * 0x1p24f) * 0x1p-24f;
    let overflowed = float((bits ^ size) | max(size, 0x7f800000u));
    return select(select(normal, denormal, size < 0x38800000u), overflowed, size >= 0x477ff000u);
}
