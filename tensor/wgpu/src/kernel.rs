//! Putting a kernel's source together: accessors for its operands, its sizes, and its code.
//!
//! What a layer's settings fix is a constant of the source. Places and the sizes that vary with the batch
//! come with each dispatch, so that like layers and all batch shapes share a compiled kernel.

use std::fmt::Display;
use std::ops::Range;

use engine_ir::{DType, View};

use crate::formula::literal;

/// The words that a dispatch can carry on every adapter.
pub const MOST_WORDS: usize = 32;

/// The region of the number that a guarded kernel sets if its loops were cut short.
pub const ALARM: usize = usize::MAX;

/// An array as a kernel sees it.
#[derive(Clone, Copy)]
pub struct Operand {
    pub len: usize,
    pub place: Place,
}

/// A region is a position among the arrays that a kernel is launched with.
#[derive(Clone, Copy)]
pub enum Place {
    At {
        region: usize,
        start: usize,
    },
    /// Each element is the one number here.
    Repeated {
        region: usize,
        start: usize,
    },
    /// Each element is this.
    Uniform(f32),
    /// It is only passed on within its kernel.
    Nowhere,
}

impl Operand {
    pub fn at(region: usize, range: Range<usize>) -> Self {
        Self { len: range.len(), place: Place::At { region, start: range.start } }
    }

    /// All but the first `count` elements.
    pub fn after(self, count: usize) -> Self {
        let place = match self.place {
            Place::At { region, start } => Place::At { region, start: start + count },
            same => same,
        };
        Self { len: self.len - count, place }
    }
}

/// The type that kernels compute elements of `dtype` in.
pub fn element(dtype: DType) -> &'static str {
    if dtype == DType::I32 { "i32" } else { "f32" }
}

/// The source of a kernel, which has to define `fn work(group: u32, thread: u32)`.
pub struct Kernel {
    page: usize,
    extensions: String,
    source: String,
    has_subgroups: bool,
    /// The region and the page of each buffer.
    pages: Vec<(usize, usize)>,
    words: Vec<u32>,
}

impl Kernel {
    /// For pages of this many numbers.
    pub fn new(page: usize) -> Self {
        let (extensions, source) = (String::new(), include_str!("prelude.wgsl").to_owned());
        Self { page, extensions, source, has_subgroups: false, pages: Vec::new(), words: Vec::new() }
    }

    pub fn code(&mut self, code: impl AsRef<str>) -> &mut Self {
        self.source.extend([code.as_ref(), "\n"]);
        self
    }

    pub fn enable(&mut self, extension: &str) -> &mut Self {
        self.extensions += &format!("enable {extension};\n");
        self
    }

    /// Sets the variable `subgroup`.
    pub fn with_subgroups(&mut self) -> &mut Self {
        self.has_subgroups = true;
        self.code("var<private> subgroup: u32;")
    }

    pub fn constants<const N: usize>(&mut self, constants: [(&str, usize); N]) -> &mut Self {
        constants.into_iter().fold(self, |kernel, (name, value)| kernel.define(name, format!("{value}u")))
    }

    pub fn number(&mut self, name: &str, value: f32) -> &mut Self {
        self.define(name, literal(value))
    }

    pub fn define(&mut self, name: &str, value: impl Display) -> &mut Self {
        self.code(format!("const {name} = {value};"))
    }

    /// Defines `name()`, whose value comes with the dispatch.
    pub fn size(&mut self, name: &str, value: usize) -> &mut Self {
        let word = self.word(value);
        self.code(format!("fn {name}() -> u32 {{ return {word}; }}"))
    }

    /// Defines `name(index) -> f32`.
    pub fn read(&mut self, name: &str, operand: Operand) -> &mut Self {
        self.read_as(name, operand, DType::F32)
    }

    /// Defines `name(index) -> u32`. Buffers hold integers, as a GPU may flush the floats with their bits.
    pub fn integers(&mut self, name: &str, operand: Operand) -> &mut Self {
        let load = |word: &str| format!("return {word};");
        let body = match operand.place {
            Place::At { region, start } => self.access(region, start..start + operand.len, "index", load),
            Place::Repeated { region, start } => self.access(region, start..start + 1, "0u", load),
            Place::Uniform(value) => format!("return {}u;", value.to_bits()),
            Place::Nowhere => unreachable!("what another kernel reads is stored"),
        };
        self.code(format!("fn {name}(index: u32) -> u32 {{ {body} }}"))
    }

    /// Defines `name(index)`, which gives an `i32` for integers and else an `f32`.
    pub fn read_as(&mut self, name: &str, operand: Operand, dtype: DType) -> &mut Self {
        let kind = element(dtype);
        self.integers(&format!("{name}_bits"), operand);
        self.code(format!(
            "fn {name}(index: u32) -> {kind} {{ return bitcast<{kind}>({name}_bits(index)); }}"
        ))
    }

    /// Defines `name(index, value: f32)`.
    pub fn write(&mut self, name: &str, operand: Operand) -> &mut Self {
        self.write_as(name, operand, DType::F32)
    }

    /// The same for values of any type.
    pub fn write_as(&mut self, name: &str, operand: Operand, dtype: DType) -> &mut Self {
        let store = |word: &str| format!("{word} = bitcast<u32>(value); return;");
        let body = match operand.place {
            Place::At { region, start } => self.access(region, start..start + operand.len, "index", store),
            _ => String::new(),
        };
        self.code(format!("fn {name}(index: u32, value: {}) {{ {body} }}", element(dtype)))
    }

    /// Defines `name(index) -> u32`, the place of an element of a view. Negative strides wrap around.
    pub fn view(&mut self, name: &str, View { first, axes }: &View) -> &mut Self {
        let start = if *first == 0 { "0u".into() } else { self.word(*first) };
        let mut body = format!("var rest = index; var place = {start};");
        for (axis, &(len, stride)) in axes.iter().enumerate().rev() {
            let len = (axis > 0).then(|| self.word(len));
            let position = len.as_ref().map_or("rest".into(), |len| format!("rest % {len}"));
            body += &match stride {
                0 => String::new(),
                1 => format!("place += {position};"),
                _ => format!("place += {position} * {};", self.word(stride as u32 as usize)),
            };
            body.extend(len.map(|len| format!("rest /= {len};")));
        }
        self.code(format!("fn {name}(index: u32) -> u32 {{ {body} return place; }}"))
    }

    /// Statements that end in `act` on the word at `index`. Only an operand that crosses pages branches.
    fn access(
        &mut self,
        region: usize,
        range: Range<usize>,
        index: &str,
        act: impl Fn(&str) -> String,
    ) -> String {
        let (first, last, size) =
            (range.start / self.page, range.end.saturating_sub(1) / self.page, self.page);
        let mut body = format!("let at = {} + {index};", self.word(range.start % size));
        for page in first..=last {
            let known = self.pages.iter().position(|bound| *bound == (region, page));
            let binding = known.unwrap_or(self.pages.len());
            self.pages.extend(known.is_none().then_some((region, page)));
            let before = (page - first) * size;
            let action = act(&format!("page{binding}[at - {before}u]"));
            body += &if page < last { format!("if at < {}u {{ {action} }}", before + size) } else { action };
        }
        body
    }

    /// An expression for a value that comes with the dispatch, as long as that has room.
    fn word(&mut self, value: usize) -> String {
        if self.words.len() == MOST_WORDS {
            return format!("{value}u");
        }
        self.words.push(value as u32);
        format!("given.word{}", self.words.len() - 1)
    }

    /// The source, the buffers and the words, for this many workgroups of `THREADS` threads.
    pub fn finish(
        mut self,
        workgroups: usize,
        is_guarded: bool,
    ) -> (String, Vec<(usize, usize)>, [u32; MOST_WORDS]) {
        if is_guarded {
            self.write("raise_alarm", Operand::at(ALARM, 0..1)).code(include_str!("guard.wgsl"));
        }
        let guard = if is_guarded { "guard(counts.z);" } else { "" };
        let (parameter, statement) = match self.has_subgroups {
            true => ("@builtin(subgroup_id) own_subgroup: u32", "subgroup = own_subgroup;"),
            false => ("", ""),
        };
        self.size("workgroups", workgroups).code(format!(
            "@compute @workgroup_size(THREADS)
            fn main(
                @builtin(workgroup_id) id: vec3u,
                @builtin(num_workgroups) counts: vec3u,
                @builtin(local_invocation_index) thread: u32,
                {parameter}
            ) {{
                {statement}
                let group = id.y * counts.x + id.x;
                if group < workgroups() {{ work(group, thread); }}
                {guard}
            }}"
        ));
        let fields = String::from_iter((0..MOST_WORDS).map(|word| format!("word{word}: u32,")));
        self.code(format!("struct Given {{ {fields} }}\nvar<immediate> given: Given;"));
        for binding in 0..self.pages.len() {
            self.code(format!(
                "@group(0) @binding({binding}) var<storage, read_write> page{binding}: array<u32>;"
            ));
        }
        let words = std::array::from_fn(|word| self.words.get(word).copied().unwrap_or(0));
        (self.extensions + &self.source, self.pages, words)
    }
}
