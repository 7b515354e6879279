//! Errors as people read them, with the line that they are about.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::{Source, json};
use crate::Error;

impl Source {
    /// The error with the line of the pipeline, or the override, that it points at. It holds colours.
    pub fn render(&self, error: &Error) -> String {
        let details = &error.0;
        let title = Level::ERROR.primary_title(&details.message);
        let in_override = self.overrides.iter().rev().find(|each| {
            // An override also answers for the objects that it had to make on its way.
            details.field.starts_with(&each.field)
                || details.in_name && each.field.starts_with(&details.field)
        });
        let (origin, text, span) = match in_override.filter(|_| details.span.is_none()) {
            Some(each) => {
                let text = format!("-o {}={}", each.path, each.value);
                let name = 3..3 + each.path.len();
                let span = if details.in_name && details.field.len() <= each.field.len() {
                    name
                } else {
                    name.end + 1..text.len()
                };
                (None, text, Some(span))
            }
            None => {
                let located = || {
                    json::locate(&self.text, &details.field, details.in_name)
                        .filter(|_| !details.field.is_empty())
                };
                let evaluated = match self.invocation.text {
                    Some(_) => " (its pipeline as JSON)",
                    None if self.is_jsonnet => " (evaluated)",
                    None => "",
                };
                let origin = format!("{}{evaluated}", self.invocation.pipeline.display());
                (Some(origin), self.text.clone(), details.span.clone().or_else(located))
            }
        };
        let Some(span) = span else { return error.render() };
        let span = text.floor_char_boundary(span.start)..text.ceil_char_boundary(span.end);
        let annotation = AnnotationKind::Primary.span(span).label(details.hint.as_deref());
        Renderer::styled()
            .render(&[title.element(Snippet::source(&text).path(origin).annotation(annotation))])
    }
}

impl Error {
    /// The message and the hint, for an error that points at no pipeline. It holds colours.
    pub fn render(&self) -> String {
        let field = Some(self.0.field.join(".")).filter(|field| !field.is_empty());
        let group = Group::with_title(Level::ERROR.primary_title(&self.0.message))
            .elements(field.map(|field| Level::NOTE.message(format!("at `{field}`"))))
            .elements(self.0.hint.as_deref().map(|hint| Level::HELP.message(hint)));
        Renderer::styled().render(&[group])
    }
}
