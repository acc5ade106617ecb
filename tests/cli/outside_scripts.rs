//! `kraal run -t` with a script that is named by its path on the host.

use crate::support::{current_uid, folder_with, kraal_in};
use std::os::unix::fs::symlink;

#[test]
fn a_tenant_runs_a_script_from_the_host_and_sees_nothing_else_there() {
    let tool =
        "<?php echo json_encode([__FILE__, $argv[1], getcwd(), is_writable(__FILE__), glob(__DIR__ . '/*')], 64);";
    let tools = folder_with(&[("tool-1.0", tool), ("secret", "the secret")]);
    symlink("tool-1.0", tools.path().join("tool")).unwrap();
    let manifest = "[tenants.a]\nhosts = ['a']\ndir = 'a'\nwritable = ['.']";
    let folder = folder_with(&[("kraal.toml", manifest), ("a/own.php", "<?php echo __FILE__;"), ("near.php", "near")]);
    symlink(tools.path().join("secret"), folder.path().join("a/planted.php")).unwrap();
    let run = |script: &str| {
        kraal_in(
            folder.path(),
            &["run", "--user", &current_uid(), "-m", "kraal.toml", "-t", "a", "-d", "a=b", script, "-x"],
        )
    };
    let seen = r#"["/usr/local/bin/tool","-x","/app",false,["/usr/local/bin/tool"]]"#;
    assert_eq!(run(&format!("{}/tool", tools.path().display())), (true, seen.to_owned()));
    assert_eq!(run("./near.php"), (true, "near".to_owned()));
    for own in ["/app/own.php", "./a/own.php", &format!("{}/a/own.php", folder.path().display())] {
        assert_eq!(run(own), (true, "/app/own.php".to_owned()));
    }
    for refused in ["near.php", "./a/planted.php", "/no/such.php", tools.path().to_str().unwrap()] {
        let (succeeded, output) = run(refused);
        assert!(!succeeded && output.contains("Could not open input file"), "{refused}: {output}");
    }
}
