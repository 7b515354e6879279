//! Writing the file that `--output` names.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;

use engine_core::{Result, ResultExt};

/// Puts what `write` gives in place of `path`. An earlier file stays as it is until the new one is whole.
pub(crate) fn replace(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let attempt = || -> Result<()> {
        // A rename alone would also replace a read-only file, such as that of a result.
        let permissions = match File::options().write(true).open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(error.into()),
            Ok(old) if old.metadata()?.is_file() => Some(old.metadata()?.permissions()),
            Ok(mut pipe_or_device) => return write(&mut pipe_or_device),
        };
        // Behind any link, so that the link stays.
        let place = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        // `make_in` leaves the mode to the umask.
        let mut new = tempfile::Builder::new()
            .prefix("unfinished-")
            .make_in(place.with_file_name(""), |path| File::create_new(path))?;
        // Some file systems have no modes.
        let _ = permissions.map(|permissions| new.as_file().set_permissions(permissions));
        write(new.as_file_mut())?;
        new.as_file().sync_all()?;
        Ok(new.persist(place).map(drop).map_err(|refusal| refusal.error)?)
    };
    attempt().context(format!("cannot write `{}`", path.display()))
}
