//! A model as protobuf messages, with a name for each tensor.

use std::collections::BTreeSet;

use crate::builder::{Attribute, Constant, Tensor};
use crate::messages::{
    AttributeProto, DataType, Dimension, DimensionValue, GraphProto, NodeProto, TensorProto,
    TensorShapeProto, TensorTypeProto, TypeProto, ValueInfoProto,
};
use crate::{Axis, Model, Port};

/// A parameter that a graph reads.
pub struct Weight<'a> {
    pub parameter: &'a str,
    pub shape: &'a [usize],
    /// The parameter's name, unless a port has that.
    pub name: String,
}

/// The names in use. ONNX has one namespace for all tensors.
#[derive(Default)]
pub struct Names(BTreeSet<String>);

impl Names {
    /// `wanted`, with as many underscores after it as make it new.
    pub fn claim(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        while name.is_empty() || !self.0.insert(name.clone()) {
            name.push('_');
        }
        name
    }
}

impl Model {
    /// The graph without its weights, and those.
    pub(crate) fn serialize(&self) -> (GraphProto, Vec<Weight<'_>>) {
        let mut taken =
            Names(self.inputs.iter().chain(&self.outputs).map(|port| port.name.clone()).collect());
        let (input, output) =
            (self.inputs.iter().map(info).collect(), self.outputs.iter().map(info).collect());
        let mut graph = GraphProto { name: "model".into(), input, output, ..GraphProto::default() };
        let (mut names, mut weights) = (vec![String::new(); self.tensors.tensors.len()], Vec::new());
        for position in self.needed_tensors() {
            names[position] = match &self.tensors.tensors[position] {
                Tensor::Input(input) => self.inputs[*input].name.clone(),
                Tensor::Weight { name: parameter, shape } => {
                    let name = taken.claim(parameter);
                    weights.push(Weight { parameter, shape, name: name.clone() });
                    name
                }
                Tensor::Constant(constant) => {
                    let name = taken.claim(&format!("/constant_{position}"));
                    let header = tensor(&name, constant.dtype, &constant.shape);
                    graph.initializer.push(TensorProto { raw_data: Some(raw_data(constant)), ..header });
                    name
                }
                Tensor::Node { operator, inputs, attributes, outputs } => {
                    let wanted = format!("{}/{operator}_{position}", self.tensors.layers[position]);
                    let output = Vec::from_iter((0..*outputs).map(|_| taken.claim(&wanted)));
                    let name = output[outputs - 1].clone();
                    graph.node.push(NodeProto {
                        input: inputs.iter().map(|input| names[input.0].clone()).collect(),
                        output,
                        name: name.clone(),
                        op_type: (*operator).into(),
                        attribute: attributes.iter().map(attribute).collect(),
                    });
                    name
                }
            };
        }
        // An output may also be an input, a weight or another output.
        graph.node.extend(self.outputs.iter().map(|port| NodeProto {
            input: vec![names[port.tensor.0].clone()],
            output: vec![port.name.clone()],
            name: port.name.clone(),
            op_type: "Identity".into(),
            attribute: Vec::new(),
        }));
        (graph, weights)
    }

    fn needed_tensors(&self) -> BTreeSet<usize> {
        let mut needed = BTreeSet::from_iter(self.outputs.iter().map(|port| port.tensor.0));
        for (position, tensor) in self.tensors.tensors.iter().enumerate().rev() {
            if let Tensor::Node { inputs, .. } = tensor
                && needed.contains(&position)
            {
                needed.extend(inputs.iter().map(|input| input.0));
            }
        }
        needed
    }
}

/// An initializer without its data.
pub fn tensor(name: &str, dtype: DataType, shape: &[usize]) -> TensorProto {
    let dims = shape.iter().map(|&len| len as i64).collect();
    TensorProto { dims, data_type: dtype as i32, name: name.to_owned(), ..TensorProto::default() }
}

fn raw_data(Constant { dtype, bits, .. }: &Constant) -> Vec<u8> {
    let values = bits.iter().copied().map(f64::from_bits);
    match dtype {
        DataType::Float => values.flat_map(|value| (value as f32).to_le_bytes()).collect(),
        DataType::Int32 => values.flat_map(|value| (value as i32).to_le_bytes()).collect(),
        DataType::Int64 => values.flat_map(|value| (value as i64).to_le_bytes()).collect(),
        DataType::Bool => values.map(|value| u8::from(value != 0.0)).collect(),
        DataType::Double => values.flat_map(f64::to_le_bytes).collect(),
        DataType::Float16 => unreachable!("only casts have it"),
    }
}

fn attribute((name, value): &(&str, Attribute)) -> AttributeProto {
    let named = |r#type| AttributeProto { name: (*name).into(), r#type, ..AttributeProto::default() };
    match value {
        Attribute::Int(value) => AttributeProto { i: Some(*value as i64), ..named(AttributeProto::INT) },
        Attribute::Ints(values) => AttributeProto {
            ints: values.iter().map(|&it| it as i64).collect(),
            ..named(AttributeProto::INTS)
        },
        Attribute::FloatBits(bits) => {
            AttributeProto { f: Some(f32::from_bits(*bits)), ..named(AttributeProto::FLOAT) }
        }
        Attribute::Text(text) => AttributeProto { s: Some((*text).into()), ..named(AttributeProto::STRING) },
    }
}

fn info(port: &Port) -> ValueInfoProto {
    let dimension = |axis: &Axis| Dimension {
        value: Some(match axis {
            Axis::Fixed(len) => DimensionValue::DimValue(*len as i64),
            Axis::Free(name) => DimensionValue::DimParam(name.clone()),
        }),
    };
    let shape = TensorShapeProto { dim: port.shape.iter().map(dimension).collect() };
    let tensor_type = TensorTypeProto { elem_type: port.data_type as i32, shape };
    ValueInfoProto { name: port.name.clone(), r#type: TypeProto { tensor_type } }
}
