//! Kernels that need sums down each column.

use super::Site;
use crate::kernel::Kernel;

const THREADS: usize = 256;
/// A thread adds up to this many terms before a second kernel is worth its launch.
const MOST_TERMS: usize = 128;
const ENOUGH_WORKGROUPS: usize = 1024;

impl Site<'_> {
    /// Adds up two terms down each column. `terms` has a kernel and the body of its `terms(row, column)`, and
    /// `conclusion` completes a kernel and gives the statements that use a `column`'s `sums`.
    pub(super) fn columns(
        &mut self,
        [rows, width]: [usize; 2],
        (mut kernel, terms): (Kernel, &str),
        conclusion: &dyn Fn(&mut Kernel) -> &'static str,
    ) {
        let columns = width.next_power_of_two().min(32);
        let (strips, depth) = (width.div_ceil(columns), THREADS / columns);
        let parts = match rows > depth * MOST_TERMS {
            true => (rows / (depth * 16)).min(ENOUGH_WORKGROUPS / strips).max(1),
            false => 1,
        };
        kernel.constants([("THREADS", THREADS), ("COLUMNS", columns)]).code(include_str!("columns.wgsl"));
        kernel.size("rows", rows).size("width", width).size("part_len", rows.div_ceil(parts));
        kernel.code(format!("fn terms(row: u32, column: u32) -> vec2f {{ {terms} }}"));
        let partial = (parts > 1).then(|| self.scratch(parts * width * 2));
        let statements = match partial {
            Some(partial) => {
                kernel.write("put_partial", partial);
                "let at = (part * width() + column) * 2u; put_partial(at, sums.x); put_partial(at + 1u, sums.y);"
            }
            None => conclusion(&mut kernel),
        };
        kernel.code(format!("fn conclude(part: u32, column: u32, sums: vec2f) {{ {statements} }}"));
        self.kernels.push((kernel, strips * parts));
        if let Some(partial) = partial {
            let mut kernel = self.kernel(&[]);
            kernel.read("partials", partial);
            let terms =
                "let at = (row * width() + column) * 2u; return vec2f(partials(at), partials(at + 1u));";
            self.columns([parts, width], (kernel, terms), conclusion);
        }
    }

    /// Emits the sums of the first term. There is a column for each number of the first output.
    pub(super) fn emit_columns(&mut self, rows: usize, terms: (Kernel, &str)) {
        let epilogue = self.epilogue;
        self.columns([rows, self.outputs[0].len], terms, &|kernel| {
            epilogue(kernel);
            "emit(column, sums.x);"
        });
    }

    fn height(&self) -> usize {
        self.inputs[0].len / self.outputs[0].len
    }

    /// Sums the middle axis of `[outer, len, inner]`.
    pub(super) fn column_sums(&mut self, [outer, len, inner]: [usize; 3]) {
        let mut kernel = self.kernel(&["matrix"]);
        if outer == 1 {
            return self.emit_columns(len, (kernel, "return vec2f(matrix(row * width() + column));"));
        }
        kernel.size("inner", inner);
        let terms = "return vec2f(matrix((column / inner() * rows() + row) * inner() + column % inner()));";
        self.emit_columns(len, (kernel, terms));
    }

    pub(super) fn gain_gradient(&mut self) {
        let terms = "let index = row * width() + column;
            return vec2f(upstream(index) * ((input(index) - moments(row * 2u)) * moments(row * 2u + 1u)));";
        self.emit_columns(self.height(), (self.kernel(&["upstream", "input", "moments"]), terms));
    }

    /// It takes two passes, since one would cancel.
    pub(super) fn batch_statistics(&mut self) {
        let (epilogue, share, outputs) = (self.epilogue, self.inputs[1], self.outputs.clone());
        let sizes @ [rows, _] = [self.height(), outputs[0].len];
        let terms = "return vec2f(input(row * width() + column));";
        self.columns(sizes, (self.kernel(&["input"]), terms), &|kernel| {
            kernel
                .size("count", rows)
                .read("share", share)
                .write("put_mean", outputs[0])
                .write("put_term", outputs[2]);
            "let mean = sums.x / f32(count()); put_mean(column, mean); put_term(column, mean * share(0u));"
        });
        let mut kernel = self.kernel(&["input"]);
        kernel.read("means", outputs[0]);
        let terms =
            "let centred = input(row * width() + column) - means(column); return vec2f(centred * centred);";
        self.columns(sizes, (kernel, terms), &|kernel| {
            epilogue(kernel.size("count", rows).read("share", share).write("put_term", outputs[3]));
            "emit(column, sums.x / f32(count())); put_term(column, sums.x / f32(count() - 1u) * share(0u));"
        });
    }

    pub(super) fn batch_norm_sums(&mut self) {
        let (epilogue, second) = (self.epilogue, self.outputs[1]);
        let terms = "let index = row * width() + column;
            return upstream(index) * vec2f(input(index) - means(column), 1f);";
        let kernel = self.kernel(&["upstream", "input", "means"]);
        self.columns([self.height(), second.len], (kernel, terms), &|kernel| {
            epilogue(kernel.write("put_second", second));
            "emit(column, sums.x); put_second(column, sums.y);"
        });
    }

    /// The working sums become each example's and class's score, and the scale of its derivative.
    pub(super) fn dice(&mut self, classes: usize, smoothing: f32) {
        let [losses, slopes, working] = self.outputs[..] else { unreachable!("it has three outputs") };
        let pixels = self.inputs[1].len / losses.len;
        let new_kernel = || {
            let mut kernel = self.kernel(&["probabilities", "labels"]);
            kernel.constants([("CLASSES", classes), ("PIXELS", pixels)]).read("working", working);
            kernel
        };
        let [summing, sloping, mut averaging] = [(); 3].map(|()| new_kernel());
        let terms = "let pixel = column / CLASSES * PIXELS + row;
            let probability = probabilities(pixel * CLASSES + column % CLASSES);
            let hit = f32(labels_bits(pixel) == column % CLASSES);
            return select(vec2f(), vec2f(2f * probability * hit, probability + hit), labels_bits(pixel) < CLASSES);";
        self.columns([pixels, losses.len * classes], (summing, terms), &|kernel| {
            kernel
                .write("put_working", working)
                .number("SMOOTHING", smoothing)
                .number("COUNT", classes as f32);
            "put_working(column * 2u, (sums.x + SMOOTHING) / (sums.y + SMOOTHING));
            put_working(column * 2u + 1u, 1f / (sums.y + SMOOTHING) / COUNT);"
        });
        averaging.write("put_loss", losses);
        let body = "var sum = 0f;
            for (var kind = 0u; kind < CLASSES; kind++) { sum += working((index * CLASSES + kind) * 2u); }
            put_loss(index, 1f - sum / f32(CLASSES));";
        self.plain_elements(averaging, losses.len, body);
        let body = "let label = labels_bits(index / CLASSES);
            let at = (index / (PIXELS * CLASSES) * CLASSES + index % CLASSES) * 2u;
            let slope = (working(at) - 2f * f32(label == index % CLASSES)) * working(at + 1u);
            emit(index, select(0f, slope, label < CLASSES));";
        self.elements(sloping, slopes.len, body);
    }
}
