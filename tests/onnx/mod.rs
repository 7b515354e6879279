//! ONNX files, against the engine's own outputs in onnxruntime.

mod families;
mod operations;
mod runtime;
