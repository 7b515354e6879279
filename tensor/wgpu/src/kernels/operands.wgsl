// The elements of a convolution's images, which are zero outside them, and of its weights. A dense layer
// has no windows. Channels count within the group `batch`.

const GROUP_INPUTS = INPUTS / GROUPS;
const GROUP_OUTPUTS = OUTPUTS / GROUPS;

// `entry` counts the taps and, within each, the channels.
fn input_index(pixel: u32, entry: u32) -> u32 {
    if DENSE {
        return pixel * INPUTS + entry;
    }
    let source = source_of(pixel, entry / GROUP_INPUTS);
    return select(source * INPUTS + batch * GROUP_INPUTS + entry % GROUP_INPUTS, NO_PIXEL, source == NO_PIXEL);
}

fn upstream_index(pixel: u32, entry: u32) -> u32 {
    if DENSE {
        return pixel * OUTPUTS + entry;
    }
    let reader = reader_of(pixel, entry / GROUP_OUTPUTS);
    return select(reader * OUTPUTS + batch * GROUP_OUTPUTS + entry % GROUP_OUTPUTS, NO_PIXEL, reader == NO_PIXEL);
}

fn first_or_zero(index: u32) -> f32 {
    let is_inside = DENSE | (index != NO_PIXEL);
    return select(0f, first(select(0u, index, is_inside)), is_inside);
}

fn weight_index(entry: u32, output: u32) -> u32 {
    const DEPTH = TAPS * GROUP_INPUTS;
    return batch * (DEPTH * ((GROUP_OUTPUTS + 15u) / 16u * 16u)) + in_panels(DEPTH, entry, output);
}
