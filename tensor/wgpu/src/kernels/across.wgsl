// Sums and maxima over each run of LANES threads, in a fixed tree. All threads of the workgroup must call.

var<workgroup> lane_values: array<vec2f, THREADS>;

fn across(thread: u32, own: vec2f, is_maximum: bool) -> vec2f {
    if LANES == 1u {
        return own;
    }
    workgroupBarrier();
    lane_values[thread] = own;
    for (var distance = LANES / 2u; distance > 0u; distance /= 2u) {
        workgroupBarrier();
        if thread % LANES < distance {
            let near = lane_values[thread];
            let far = lane_values[thread + distance];
            lane_values[thread] = select(near + far, max(near, far), is_maximum);
        }
    }
    workgroupBarrier();
    return lane_values[thread - thread % LANES];
}

fn sum_across(thread: u32, own: f32) -> f32 {
    return across(thread, vec2f(own), false).x;
}
