// The pixels that a window ties together. They are counted on through the images.

const NO_PIXEL = 0xffffffffu;
const TAPS = KERNEL_Y * KERNEL_X;

// The input pixel that an output pixel reads at a tap.
fn source_of(pixel: u32, tap: u32) -> u32 {
    // Above and left of the image these wrap around, and so are outside too.
    let y = pixel / OUTPUT_X % OUTPUT_Y * STRIDE_Y + tap / KERNEL_X - PADDING_Y;
    let x = pixel % OUTPUT_X * STRIDE_X + tap % KERNEL_X - PADDING_X;
    let is_inside = (PADDING_Y + PADDING_X == 0u) | ((y < INPUT_Y) & (x < INPUT_X));
    return select(NO_PIXEL, (pixel / (OUTPUT_Y * OUTPUT_X) * INPUT_Y + y) * INPUT_X + x, is_inside);
}

// The output pixel that reads an input pixel at a tap.
fn reader_of(pixel: u32, tap: u32) -> u32 {
    let y = pixel / INPUT_X % INPUT_Y + PADDING_Y - tap / KERNEL_X;
    let x = pixel % INPUT_X + PADDING_X - tap % KERNEL_X;
    let is_read = (y % STRIDE_Y == 0u) & (x % STRIDE_X == 0u) & (y < OUTPUT_Y * STRIDE_Y) & (x < OUTPUT_X * STRIDE_X);
    let reader = (pixel / (INPUT_Y * INPUT_X) * OUTPUT_Y + y / STRIDE_Y) * OUTPUT_X + x / STRIDE_X;
    return select(NO_PIXEL, reader, is_read);
}
