//! Writing a model with its weights, one of which is in memory at a time.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use engine_ir::count;
use engine_passes::Parameters;
use prost::Message;
use tempfile::NamedTempFile;

use crate::Model;
use crate::messages::{
    DataType, GRAPH_KEY, GraphProto, ModelProto, OperatorSetIdProto, StringStringEntryProto, TensorProto,
};
use crate::serialize::{Weight, tensor};

/// The first operator set with `Gelu`, and the format that came with it.
const OPSET: i64 = 20;
const IR_VERSION: i64 = 9;
/// A runtime can map external data that starts at a page.
const ALIGNMENT: usize = 4096;

/// What a file holds beside its graph.
pub struct Contents<'a> {
    /// Where each weight lies in `weights`.
    pub parameters: &'a Parameters,
    /// The flat array.
    pub weights: &'a [f32],
    /// Keys and their values.
    pub metadata: &'a [(&'a str, String)],
    /// If the file would be larger, the weights go to a second one.
    pub most_bytes: usize,
}

impl Contents<'_> {
    /// What protobuf can read, less room for the framing that some readers add.
    pub const MOST_BYTES: usize = (1 << 31) - (1 << 20);

    fn bytes_of(&self, weight: &Weight) -> io::Result<Vec<u8>> {
        let parameter = self.parameters.find(weight.parameter).filter(|it| it.shape == weight.shape);
        let missing = || {
            io::Error::other(format!("the model has no `{}` of shape {:?}", weight.parameter, weight.shape))
        };
        let values = parameter.ok_or_else(missing)?.export(self.weights);
        Ok(Vec::from_iter(values.into_iter().map(f32::to_le_bytes)).into_flattened())
    }
}

impl Model {
    /// Writes the model to `path`, which must be new. It appears whole or not at all.
    ///
    /// Weights that are too large for it go to the same name with `.data` added, which is returned.
    pub fn write(&self, path: &Path, contents: &Contents) -> io::Result<Option<PathBuf>> {
        let (mut graph, weights) = self.serialize();
        let header = ModelProto {
            ir_version: IR_VERSION,
            producer_name: "engine".into(),
            opset_import: vec![OperatorSetIdProto { domain: String::new(), version: OPSET }],
            metadata_props: contents.metadata.iter().map(|(key, value)| entry(key, value)).collect(),
        };
        // Zeros that nothing reads take no memory.
        let inline_len: usize =
            weights.iter().map(|it| inline(it, vec![0; byte_len(it)]).encoded_len()).sum();
        let is_inline = header.encoded_len() + graph.encoded_len() + inline_len <= contents.most_bytes;

        let (data_path, mut data) = (path.with_added_extension("data"), None);
        if !is_inline {
            data = Some(stage(&data_path, |sink| {
                external(&weights, contents, &data_path, sink)
                    .map(|tensors| graph.initializer.extend(tensors))
            })?);
        }
        let model = stage(path, |sink| {
            let mut start = header.encode_to_vec();
            start.push(GRAPH_KEY);
            prost::encode_length_delimiter(
                graph.encoded_len() + if is_inline { inline_len } else { 0 },
                &mut start,
            )?;
            sink.write_all(&start)?;
            sink.write_all(&graph.encode_to_vec())?;
            for weight in weights.iter().filter(|_| is_inline) {
                sink.write_all(&inline(weight, contents.bytes_of(weight)?).encode_to_vec())?;
            }
            Ok(())
        })?;

        let Some(data) = data else { return publish(model, path).map(|()| None) };
        publish(data, &data_path)?;
        publish(model, path).inspect_err(|_| _ = fs::remove_file(&data_path))?;
        Ok(Some(data_path))
    }
}

fn byte_len(weight: &Weight) -> usize {
    count(weight.shape) * size_of::<f32>()
}

fn entry(key: &str, value: impl ToString) -> StringStringEntryProto {
    StringStringEntryProto { key: key.into(), value: value.to_string() }
}

/// A graph of one initializer. Its bytes, after those of another graph, add the initializer to that.
fn inline(weight: &Weight, bytes: Vec<u8>) -> GraphProto {
    let tensor = TensorProto { raw_data: Some(bytes), ..tensor(&weight.name, DataType::Float, weight.shape) };
    GraphProto { initializer: vec![tensor], ..GraphProto::default() }
}

/// Writes the weights to `sink`, and returns initializers that find them at `path`.
fn external(
    weights: &[Weight],
    contents: &Contents,
    path: &Path,
    sink: &mut dyn Write,
) -> io::Result<Vec<TensorProto>> {
    let location = path.file_name().and_then(|name| name.to_str());
    let location = location.ok_or_else(|| io::Error::other("ONNX needs a file name in UTF-8"))?;
    let (mut tensors, mut end) = (Vec::new(), 0usize);
    for weight in weights {
        let (offset, len) = (end.next_multiple_of(ALIGNMENT), byte_len(weight));
        sink.write_all(&[0; ALIGNMENT][..offset - end])?;
        sink.write_all(&contents.bytes_of(weight)?)?;
        end = offset + len;
        tensors.push(TensorProto {
            external_data: vec![entry("location", location), entry("offset", offset), entry("length", len)],
            data_location: TensorProto::EXTERNAL,
            ..tensor(&weight.name, DataType::Float, weight.shape)
        });
    }
    Ok(tensors)
}

/// Fills a temporary file beside `path`.
fn stage(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<NamedTempFile> {
    if path.symlink_metadata().is_ok() {
        return Err(io::Error::new(
            io::ErrorKind::AlreadyExists,
            format!("`{}` is already there", path.display()),
        ));
    }
    let folder = std::path::absolute(path)?.with_file_name("");
    fs::create_dir_all(&folder)?;
    // `make_in` leaves the mode to the umask.
    let file =
        tempfile::Builder::new().prefix("unfinished-").make_in(folder, |path| File::create_new(path))?;
    let mut sink = BufWriter::new(file.as_file());
    write(&mut sink)?;
    sink.into_inner()?.sync_all()?;
    Ok(file)
}

fn publish(file: NamedTempFile, path: &Path) -> io::Result<()> {
    file.persist_noclobber(path).map(drop).map_err(|refusal| refusal.error)
}
