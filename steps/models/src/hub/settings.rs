//! The environment variables of Hugging Face's libraries, with the meanings that `huggingface_hub` gives them.

use std::fs;
use std::path::PathBuf;

/// The hub's URL, without a last slash.
pub fn endpoint() -> String {
    variable("HF_ENDPOINT").as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/').into()
}

pub fn is_offline() -> bool {
    variable("HF_HUB_OFFLINE").or_else(|| variable("TRANSFORMERS_OFFLINE")).is_some_and(is_true)
}

/// The folder in which those libraries keep their downloads from a repository.
pub fn cache_of(repository: &str) -> Option<PathBuf> {
    let all = folder("HF_HUB_CACHE").or_else(|| folder("HUGGINGFACE_HUB_CACHE"));
    Some(
        all.or_else(|| Some(home()?.join("hub")))?.join(format!("models--{}", repository.replace('/', "--"))),
    )
}

/// The token to send, if any.
pub fn token() -> Option<String> {
    if variable("HF_HUB_DISABLE_IMPLICIT_TOKEN").is_some_and(is_true) {
        return None;
    }
    let login = folder("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")));
    // Whoever names a profile does not want to act as any other.
    if let Some(profile) = variable("HF_PROFILE") {
        let stored = fs::read_to_string(login?.with_file_name("stored_tokens")).ok()?;
        let (_, section) = stored.split_once(&format!("[oauth-{profile}]"))?;
        let mut lines = section.lines().take_while(|line| !line.starts_with('['));
        return tidy(lines.find_map(|line| line.strip_prefix("hf_token ="))?);
    }
    let given = variable("HF_TOKEN").or_else(|| variable("HUGGING_FACE_HUB_TOKEN"));
    given.or_else(|| tidy(&fs::read_to_string(login?).ok()?))
}

fn home() -> Option<PathBuf> {
    let caches = || folder("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    folder("HF_HOME").or_else(|| Some(caches()?.join("huggingface")))
}

fn folder(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(variable(name)?);
    path.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest))).or(Some(path))
}

fn variable(name: &str) -> Option<String> {
    tidy(&std::env::var(name).ok()?)
}

fn tidy(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|it| !it.is_empty())
}

fn is_true(value: String) -> bool {
    ["1", "on", "yes", "true"].contains(&&*value.to_lowercase())
}
