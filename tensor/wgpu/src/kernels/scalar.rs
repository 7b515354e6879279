//! The pointwise functions that have no formula: those of integers, and those that the CPU takes from `libm`.

use engine_ir::{DType, Pointwise, View};

use super::Site;

impl Site<'_> {
    pub(super) fn scalar(&mut self, function: Pointwise) {
        let names = &["first", "second", "third"][..self.types.len()];
        let (mut kernel, mut body) = (self.typed_kernel(names), String::new());
        for ((name, variable), input) in names.iter().zip(["a", "b", "c"]).zip(&self.types) {
            kernel.view(
                &format!("{name}_at"),
                &View::broadcast(&input.stored_shape(), &self.output.stored_shape()),
            );
            body += &format!("let {variable} = {name}({name}_at(index));");
        }
        kernel.code(include_str!("rounding.wgsl")).code(include_str!("scalar.wgsl"));
        let value = expression(function, self.types[self.types.len() - 1].dtype);
        self.elements(kernel, self.outputs[0].len, &format!("{body} emit(index, {value});"));
    }
}

fn expression(function: Pointwise, dtype: DType) -> &'static str {
    match (function, dtype) {
        (Pointwise::Floor, _) => "floor(a)",
        (Pointwise::Log, _) => "logarithm(a)",
        (Pointwise::Sin, _) => "sine(a, 0)",
        (Pointwise::Cos, _) => "sine(a, 1)",
        (Pointwise::Power, _) => "power(a, b)",
        (Pointwise::RoundToHalf, _) => "to_fp16(a)",
        (Pointwise::Remainder, DType::F32) => "a - b * floor(a / b)",
        (Pointwise::Cast(_), DType::F32 | DType::Bool) => "select(i32(a), 0, is_nan(a))",
        (Pointwise::Cast(DType::F32), _) => "f32(a)",
        (Pointwise::Cast(DType::I32), _) => "a",
        (Pointwise::Cast(DType::Bool), _) => "f32(a != 0)",
        (Pointwise::Negate, _) => "-a",
        (Pointwise::Abs, _) => "abs(a)",
        (Pointwise::Sign, _) => "sign(a)",
        (Pointwise::Add, _) => "a + b",
        (Pointwise::Subtract, _) => "a - b",
        (Pointwise::Multiply, _) => "a * b",
        (Pointwise::Divide, _) => "divide(a, b).x",
        (Pointwise::Remainder, _) => "divide(a, b).y",
        (Pointwise::Maximum, _) => "max(a, b)",
        (Pointwise::Minimum, _) => "min(a, b)",
        (Pointwise::Equal, _) => "f32(a == b)",
        (Pointwise::Less, _) => "f32(a < b)",
        (Pointwise::LessOrEqual, _) => "f32(a <= b)",
        (Pointwise::Select, _) => "select(c, b, a > 0f)",
        _ => unreachable!("{function:?} has a formula"),
    }
}
