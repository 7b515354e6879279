use std::fmt::{self, Display, Write};
use std::ops::Range;

/// The result of anything in a step.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What is wrong, where in the config, and what to do about it.
///
/// `?` converts any standard error, with its chain of causes.
#[derive(Clone, Debug)]
pub struct Error(pub(crate) Box<Details>);

#[derive(Clone, Debug, Default)]
pub(crate) struct Details {
    pub message: String,
    pub hint: Option<String>,
    /// From the outermost field inwards. Positions in a list are numbers as text.
    pub field: Vec<String>,
    /// Whether the field's name is at fault, and not its value.
    pub in_name: bool,
    /// The bytes of the pipeline's text, for an error that has no field.
    pub span: Option<Range<usize>>,
    pub nature: Nature,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Nature {
    #[default]
    Ordinary,
    Remembered,
    Interrupted,
}

impl Error {
    /// An error with this message: lower case, no full stop, names in backticks.
    pub fn new(message: impl Display) -> Self {
        Error(Box::new(Details { message: message.to_string(), ..Details::default() }))
    }

    /// "unknown `what` `name`", with the near miss among `known`, or else a list of them.
    pub fn unknown<S: AsRef<str>>(what: &str, name: &str, known: impl IntoIterator<Item = S>) -> Self {
        const LISTED: usize = 30;
        let error = Error::new(format!("unknown {what} `{name}`"));
        let known: Vec<S> = known.into_iter().collect();
        if let Some(near) = near_miss(name, &known) {
            return error.hint(format!("did you mean `{}`?", near.as_ref()));
        }
        let listed = crate::first_names(&known, LISTED);
        match known.len() {
            0 => error,
            1 => error.hint(format!("expected {listed}")),
            _ => error.hint(format!("expected one of {listed}")),
        }
    }

    /// The error of a step that stopped because [`Context::interrupted`](crate::Context::interrupted).
    pub fn interrupted() -> Self {
        let mut error = Error::new("interrupted");
        error.0.nature = Nature::Interrupted;
        error
    }

    /// Marks a failure that the same config and inputs would always repeat, such as divergence.
    ///
    /// The workspace keeps the message and whatever is in the output folder, and the step does not
    /// run again unless it is forced.
    pub fn remembered(mut self) -> Self {
        self.0.nature = Nature::Remembered;
        self
    }

    /// Points at a field of the config, such as `target` or `hidden.0`.
    ///
    /// Each call goes one level out: `.at("hidden").at("model")` is `model.hidden`.
    pub fn at(self, field: impl Display) -> Self {
        self.under(field.to_string().split('.'))
    }

    /// Like [`at`](Self::at), for a key that the user chose and that may hold dots.
    pub fn at_key(self, key: &str) -> Self {
        self.under([key])
    }

    /// Says what to do about it.
    pub fn hint(mut self, hint: impl Display) -> Self {
        self.0.hint = Some(hint.to_string());
        self
    }

    /// Puts what was being done before the message.
    pub fn context(mut self, context: impl Display) -> Self {
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }

    /// The same without any trace of these `secrets` in its message.
    pub fn hiding(mut self, secrets: &[String]) -> Self {
        self.0.message = crate::config::Secrets::new(secrets.iter().map(String::as_str))
            .hide_traces(&self.0.message)
            .to_string();
        self
    }

    /// The message alone, without field or hint.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Whether this is [`Error::interrupted`].
    pub fn is_interrupted(&self) -> bool {
        self.0.nature == Nature::Interrupted
    }

    pub(crate) fn under<S: AsRef<str>>(mut self, outer: impl IntoIterator<Item = S>) -> Self {
        self.0.field.splice(..0, outer.into_iter().map(|name| name.as_ref().to_owned()));
        self
    }

    pub(crate) fn in_span(mut self, span: Range<usize>) -> Self {
        self.0.span = Some(span);
        self
    }

    pub(crate) fn in_name(mut self) -> Self {
        self.0.in_name = true;
        self
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if !self.0.field.is_empty() {
            write!(f, "{}: ", self.0.field.join("."))?;
        }
        f.write_str(&self.0.message)?;
        self.0.hint.iter().try_for_each(|hint| write!(f, " ({hint})"))
    }
}

/// What follows `hint: ` at the start of a later line becomes the hint.
impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        let mut message = error.to_string();
        for cause in std::iter::successors(error.source(), |cause| cause.source()) {
            // Some errors already end with their cause.
            if !message.contains(&cause.to_string()) {
                let _ = write!(message, ": {cause}");
            }
        }
        message
            .split_once("\nhint: ")
            .map_or_else(|| Error::new(&message), |(message, hint)| Error::new(message).hint(hint))
    }
}

/// [`Error::at`] and [`Error::context`] on results.
pub trait ResultExt<T> {
    /// Points the error at a field of the config.
    fn at(self, field: impl Display) -> Result<T>;
    /// Puts what was being done before the error's message.
    fn context(self, context: impl Display) -> Result<T>;
}

impl<T, E: Into<Error>> ResultExt<T> for Result<T, E> {
    fn at(self, field: impl Display) -> Result<T> {
        self.map_err(|error| error.into().at(field))
    }

    fn context(self, context: impl Display) -> Result<T> {
        self.map_err(|error| error.into().context(context))
    }
}

/// The candidate that `name` most likely misspells or abbreviates, if any is close.
pub fn near_miss<S: AsRef<str>>(name: &str, candidates: impl IntoIterator<Item = S>) -> Option<S> {
    let name = name.to_lowercase();
    let scored = candidates.into_iter().filter_map(|candidate| {
        let text = candidate.as_ref().to_lowercase();
        let (shorter, longer) = (name.len().min(text.len()), name.len().max(text.len()));
        if longer > 256 {
            return None;
        }
        let distance = strsim::osa_distance(&name, &text);
        let misspelt = distance <= (longer / 3).max(1) && distance < longer;
        let abbreviated = shorter >= 3 && (text.contains(&name) || name.contains(&text));
        (misspelt || abbreviated).then_some(((!misspelt, distance), candidate))
    });
    scored.min_by_key(|(score, _)| *score).map(|(_, candidate)| candidate)
}
