//! `engine.toml`.

use super::*;

#[test]
fn it_names_the_shared_cache_unless_a_flag_does() {
    let sandbox = Sandbox::new();
    sandbox
        .write("table.csv", "a,y\n1,2\n")
        .pipeline(json!({"data": {"type": "data::table", "path": "table.csv"}}));
    // As Notepad saves it.
    sandbox.write("engine.toml", "\u{feff}remote = 'team'\r\nremote_read_only = true\r\n");
    std::fs::create_dir(sandbox.path("team")).unwrap();
    let status =
        |workspace, flags: &[&str]| sandbox.run(&[&["-w", workspace], flags].concat()).succeeds().statuses();
    assert_eq!(status("first", &[]), "data:ran");
    assert_eq!(status("second", &["--remote-read-only=false"]), "data:ran");
    assert_eq!(status("third", &[]), "data:cached");
    assert_eq!(status("fourth", &["--remote", ""]), "data:ran");

    sandbox
        .write("engine.toml", "\nremot = 'team'")
        .run(&[])
        .fails(2, &["engine.toml", "line 2", "`remote`"]);
    sandbox.engine(&["help", "run"]).succeeds();
}
