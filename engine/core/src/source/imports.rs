//! Jsonnet's imports, read as the pipeline's own file is. The library's front end takes their bytes as they are.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use rsjsonnet_lang::interner::InternedStr;
use rsjsonnet_lang::program::{
    Callbacks, EvalStackTraceItem, ImportError, NativeError, Program, Thunk, Value,
};
use rsjsonnet_lang::span::{SourceId, SpanContext, SpanId};

#[derive(Default)]
pub(super) struct Imports<'p> {
    loaded: HashMap<PathBuf, Thunk<'p>>,
    paths: HashMap<SourceId, PathBuf>,
    /// The messages of `std.trace`.
    pub traces: Vec<String>,
}

impl<'p> Imports<'p> {
    pub fn load(&mut self, program: &mut Program<'p>, path: &Path, text: &str) -> Option<Thunk<'p>> {
        let (context, source) = program.span_manager_mut().insert_source_context(text.len());
        self.paths.insert(source, path.into());
        // A text block would keep Windows' line ends.
        program
            .load_source(context, text.replace("\r\n", "\n").as_bytes(), true, &path.to_string_lossy())
            .ok()
    }

    /// What `path` means in the file of the span `from`.
    fn find(&self, program: &Program<'p>, from: SpanId, path: &str) -> Result<PathBuf, ImportError> {
        let spans = program.span_manager();
        let SpanContext::Source(source) = spans.get_context(spans.get_span(from).0);
        Ok(self.paths.get(source).ok_or(ImportError)?.with_file_name("").join(path))
    }
}

fn read(path: &Path) -> Option<String> {
    super::decode(&fs::read(path).ok()?)
}

impl<'p> Callbacks<'p> for Imports<'p> {
    fn import(
        &mut self,
        program: &mut Program<'p>,
        from: SpanId,
        path: &str,
    ) -> Result<Thunk<'p>, ImportError> {
        let path = self.find(program, from, path)?;
        let place = path.canonicalize().or(Err(ImportError))?;
        if !self.loaded.contains_key(&place) {
            let thunk = read(&path).and_then(|text| self.load(program, &path, &text)).ok_or(ImportError)?;
            self.loaded.insert(place.clone(), thunk);
        }
        Ok(self.loaded[&place].clone())
    }

    fn import_str(
        &mut self,
        program: &mut Program<'p>,
        from: SpanId,
        path: &str,
    ) -> Result<String, ImportError> {
        read(&self.find(program, from, path)?).ok_or(ImportError)
    }

    fn import_bin(
        &mut self,
        program: &mut Program<'p>,
        from: SpanId,
        path: &str,
    ) -> Result<Vec<u8>, ImportError> {
        fs::read(self.find(program, from, path)?).or(Err(ImportError))
    }

    fn trace(&mut self, _: &mut Program<'p>, message: &str, _: &[EvalStackTraceItem]) {
        self.traces.push(message.to_owned());
    }

    fn native_call(
        &mut self,
        _: &mut Program<'p>,
        _: InternedStr<'p>,
        _: &[Value<'p>],
    ) -> Result<Value<'p>, NativeError> {
        Err(NativeError)
    }
}
