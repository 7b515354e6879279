//! Why a device cannot do something.

use std::fmt::{self, Display};

use engine_ir::GraphError;

/// What went wrong, and perhaps what to do about it.
#[derive(Clone, Debug)]
pub struct Error {
    message: String,
    hint: Option<String>,
}

/// The result of asking a device for something.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An error that says `message`.
    pub fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), hint: None }
    }

    /// The error of a device whose memory has run out.
    pub fn too_little_memory(details: impl Display) -> Self {
        Self::new(format!("the device has too little memory: {details}"))
            .hint("use a smaller model or `batch_size`; in training, `grad_accum` makes up for the latter")
    }

    /// Adds what to do about it.
    pub fn hint(self, hint: impl Display) -> Self {
        Self {
            hint: Some(self.hint.map_or(hint.to_string(), |earlier| format!("{earlier}; {hint}"))),
            ..self
        }
    }

    /// Puts what was being done before the message.
    pub fn context(self, context: impl Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)?;
        self.hint.iter().try_for_each(|hint| write!(f, "\nhint: {hint}"))
    }
}

impl std::error::Error for Error {}

impl From<GraphError> for Error {
    fn from(error: GraphError) -> Self {
        Self::new(error)
    }
}
