//! `hf://[ORG/]NAME[@REVISION][/FILE]`.

use engine_core::{Error, Result};

pub struct Address<'a> {
    pub repository: &'a str,
    /// As a URL has it, with `%2F` for a slash.
    pub revision: &'a str,
    pub file: Option<&'a str>,
}

impl<'a> Address<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let path = text.strip_prefix("hf://").unwrap_or_default().trim_end_matches('/');
        // The oldest models have no organisation. A revision or a file of settings shows where such a name ends.
        let is_bare = path.split_once('/').is_some_and(|(first, rest)| {
            first.contains('@') || !rest.contains(['/', '@']) && rest.ends_with(".json")
        });
        let (head, file) = match path.match_indices('/').nth(usize::from(!is_bare)) {
            Some((end, _)) => (&path[..end], Some(&path[end + 1..])),
            None => (path, None),
        };
        let (repository, revision) = head.split_once('@').unwrap_or((head, "main"));
        let hint = if path.starts_with("datasets/") || path.starts_with("spaces/") {
            "give a file of a dataset or a space by the https:// address from which it is downloaded"
        } else if [repository].into_iter().chain(file).flat_map(|path| path.split('/')).all(is_plain)
            && revision.split("%2F").all(is_plain)
        {
            return Ok(Self { repository, revision, file });
        } else {
            "write hf://ORG/NAME or hf://ORG/NAME@REVISION"
        };
        Err(Error::new(format!("`{text}` names no model")).hint(hint))
    }

    /// The folder of the repository in which its files lie, with a slash before it, or nothing.
    pub fn folder(&self) -> String {
        self.file
            .and_then(|file| file.rsplit_once('/'))
            .map_or(String::new(), |(folder, _)| format!("/{folder}"))
    }
}

/// Whether a name can stand as it is in a URL and in a path.
pub fn is_plain(name: &str) -> bool {
    !name.trim_matches('.').is_empty()
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_a_repository_and_perhaps_a_revision_and_a_file() {
        let parts = |text| Address::parse(text).ok().map(|it| (it.repository, it.revision, it.file));
        assert_eq!(parts("hf://timm/resnet18.a1_in1k/"), Some(("timm/resnet18.a1_in1k", "main", None)));
        assert_eq!(parts("hf://a/b@refs%2Fpr%2F1"), Some(("a/b", "refs%2Fpr%2F1", None)));
        assert_eq!(parts("hf://a/b@v1/c/tokenizer.json"), Some(("a/b", "v1", Some("c/tokenizer.json"))));
        assert_eq!(parts("hf://gpt2"), Some(("gpt2", "main", None)));
        assert_eq!(parts("hf://gpt2/tokenizer.json"), Some(("gpt2", "main", Some("tokenizer.json"))));
        assert_eq!(parts("hf://a@b/c/d"), Some(("a", "b", Some("c/d"))));
        for wrong in [
            "hf://",
            "hf://..",
            "hf://a/b@",
            "hf://a/../b",
            "hf://a/b?c",
            "hf://@b",
            "hf://a//b",
            "hf://datasets/a/b",
        ] {
            assert_eq!(parts(wrong), None, "{wrong}");
        }
    }
}
