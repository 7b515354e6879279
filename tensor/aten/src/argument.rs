//! The arguments of a node, and the formulas of the sizes among them.

use engine_ir::Sizes;
use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(untagged)]
pub(crate) enum Argument {
    Number(f64),
    Tensor {
        tensor: usize,
    },
    List(Vec<Argument>),
    /// `rows`, `length`, a number that JSON lacks, or a function of SymPy or PyTorch.
    Size {
        size: String,
        #[serde(default)]
        of: Vec<Argument>,
    },
    Truth(bool),
    Text(String),
    Missing,
}

impl Argument {
    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// Truths are 0 and 1.
    pub fn number(&self, sizes: Sizes) -> Result<f64, String> {
        let (name, operands) = match self {
            Self::Number(number) => return Ok(*number),
            Self::Truth(truth) => return Ok(f64::from(*truth)),
            Self::Size { size, of } => {
                (size, of.iter().map(|it| it.number(sizes)).collect::<Result<Vec<_>, _>>()?)
            }
            other => return Err(format!("expected a number, found {other:?}")),
        };
        Ok(match (name.as_str(), &operands[..]) {
            ("rows", []) => sizes.batch as f64,
            ("length", []) => sizes.length as f64,
            ("inf" | "-inf" | "nan", []) => name.parse().expect("Rust spells them as Python does"),
            ("Add", all) => all.iter().sum(),
            ("Mul", all) => all.iter().product(),
            ("Max" | "Or", all) => all.iter().copied().fold(f64::NEG_INFINITY, f64::max),
            ("Min" | "And", all) => all.iter().copied().fold(f64::INFINITY, f64::min),
            ("Pow" | "FloatPow" | "PowByNatural", &[a, b]) => libm::pow(a, b),
            ("IntTrueDiv" | "FloatTrueDiv", &[a, b]) => a / b,
            ("FloorDiv" | "CleanDiv", &[a, b]) => (a / b).floor(),
            ("Mod" | "PythonMod", &[a, b]) => a - (a / b).floor() * b,
            ("RoundDecimal", &[a, digits]) => {
                (a * libm::exp10(digits)).round_ties_even() / libm::exp10(digits)
            }
            ("ToFloat" | "Identity", &[a]) => a,
            ("floor" | "FloorToInt", &[a]) => a.floor(),
            ("ceiling" | "CeilToInt", &[a]) => a.ceil(),
            ("TruncToInt" | "TruncToFloat", &[a]) => a.trunc(),
            ("RoundToInt", &[a]) => a.round_ties_even(),
            ("Abs", &[a]) => a.abs(),
            ("OpaqueUnaryFn_sqrt", &[a]) => a.sqrt(),
            ("OpaqueUnaryFn_log", &[a]) => libm::log(a),
            ("OpaqueUnaryFn_log2", &[a]) => libm::log2(a),
            ("OpaqueUnaryFn_exp", &[a]) => libm::exp(a),
            ("Not", &[a]) => f64::from(a == 0.0),
            ("Equality", &[a, b]) => f64::from(a == b),
            ("Unequality", &[a, b]) => f64::from(a != b),
            ("StrictLessThan", &[a, b]) | ("StrictGreaterThan", &[b, a]) => f64::from(a < b),
            ("LessThan", &[a, b]) | ("GreaterThan", &[b, a]) => f64::from(a <= b),
            ("Where", &[condition, a, b]) => [b, a][usize::from(condition != 0.0)],
            _ => return Err(format!("a size is computed with `{name}`, which is not supported")),
        })
    }
}
