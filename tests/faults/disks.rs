//! Writes that fail. `long` repeats this on a disk that is really full.

use super::*;

/// A run that could not write everything either gave the right bytes or said why not.
#[track_caller]
pub fn assert_right_or_refused(run: Call, cause: &str, unbroken: &Digests) -> bool {
    let is_done = run.code == Some(0);
    if is_done {
        assert_eq!(&digests(&run), unbroken);
    } else {
        run.fails(1, &[cause]);
    }
    is_done
}

#[test]
fn a_write_that_fails_is_named_and_stores_nothing_wrong() {
    let sandbox = project();
    let unbroken = digests(&sandbox.run(&["-w", "unbroken"]).succeeds());
    let outcomes = [0, 1, 4, 8, 1000].map(|blocks| {
        let limited = format!(r#"trap '' XFSZ; ulimit -f {blocks}; exec "$0" run --json -w {blocks}"#);
        let is_done =
            assert_right_or_refused(Call::of(&mut in_shell(&sandbox, &limited)), "File too large", &unbroken);
        sandbox.engine(&["verify", "-w", &blocks.to_string()]).succeeds();
        assert_eq!(digests(&sandbox.run(&["-w", &blocks.to_string()]).succeeds()), unbroken);
        is_done
    });
    assert!(!outcomes[0] && outcomes[4]);
}
