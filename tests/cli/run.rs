//! `kraal run`: PHP on the command line.

use crate::support::process::output_of;
use crate::support::{KRAAL, Tenant, current_uid, mocks};
use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

fn run(folder: &Path, arguments: &[&str]) -> Command {
    let mut kraal = Command::new(KRAAL);
    kraal.current_dir(folder).arg("run").args(arguments);
    kraal
}

/// Runs the command with `input` on stdin, and returns its exit status, stdout and stderr.
fn outcome(command: &mut Command, input: &str) -> (i32, String, String) {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn a_script_gets_its_arguments_its_input_and_the_environment() {
    let folder = tempfile::tempdir().unwrap();
    let script = "#!/usr/bin/env php\n<?php echo PHP_SAPI, ' ', implode('|', $argv), ' ', getenv('NAME'), ' ', fgets(STDIN), M_PI; exit(3);";
    fs::write(folder.path().join("script"), script).unwrap();
    let mut command = run(folder.path(), &["-n", "-q", "-d", "precision=3", "script", "--dir", "-t", "a b"]);
    assert_eq!(
        outcome(command.env("NAME", "ada"), "line\n"),
        (3, "cli script|--dir|-t|a b ada line\n3.14".into(), String::new())
    );
}

#[test]
fn phps_own_options_work() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("custom.ini"), "user_agent = custom").unwrap();
    fs::write(folder.path().join("broken.php"), "<?php echo;").unwrap();
    for (arguments, input, status, printed) in [
        (&["-v"][..], "", 0, "PHP 8.4."),
        (&["-m"], "", 0, "\nmysqli\n"),
        (&["-i"], "", 0, "Zend OPcache"),
        (&["-c", "custom.ini", "-r", "echo ini_get('user_agent');"], "", 0, "custom"),
        (&["-l", "broken.php"], "", 255, "Errors parsing broken.php"),
        (&["-f", "missing.php"], "", 1, "Could not open input file"),
        (&["--", "given"], "<?php echo $argv[1], ' on stdin';", 0, "given on stdin"),
        (&["--help"], "", 0, "--allow-outbound"),
    ] {
        let (code, stdout, stderr) = outcome(&mut run(folder.path(), arguments), input);
        assert!(
            code == status && format!("{stdout}{stderr}").contains(printed),
            "{arguments:?}: {code} {stdout} {stderr}"
        );
    }
}

#[test]
fn a_fatal_error_goes_to_standard_error_with_status_255() {
    let folder = tempfile::tempdir().unwrap();
    let (status, stdout, stderr) = outcome(&mut run(folder.path(), &["-r", "echo 'out'; missing();"]), "");
    assert_eq!((status, stdout.as_str(), stderr.matches("undefined function missing()").count()), (255, "out", 1));
}

#[test]
fn the_current_folder_is_writable_and_tmp_is_private_and_removed() {
    let folder = tempfile::tempdir().unwrap();
    let temporary = tempfile::tempdir().unwrap();
    let code = "file_put_contents('kept', getcwd()); echo file_put_contents(tempnam(sys_get_temp_dir(), ''), 'gone');";
    assert_eq!(output_of(run(folder.path(), &["-r", code]).env("TMPDIR", temporary.path())), "4");
    assert_eq!(
        Path::new(&fs::read_to_string(folder.path().join("kept")).unwrap()),
        folder.path().canonicalize().unwrap()
    );
    assert_eq!(fs::read_dir(temporary.path()).unwrap().count(), 0);
}

#[test]
fn there_is_no_network_unless_it_is_allowed() {
    let folder = tempfile::tempdir().unwrap();
    let echo = mocks::tcp(mocks::echo).to_string();
    let code = format!("echo @stream_socket_client('{echo}', $number, $error) ? 'connected' : $error;");
    let (_, stdout, stderr) = outcome(&mut run(folder.path(), &["-r", &code]), "");
    assert!(stdout == "Permission denied" && stderr.contains(&format!("add `{echo}`")), "{stdout} {stderr}");
    assert_eq!(output_of(&mut run(folder.path(), &["--allow-outbound", &echo, "-r", &code])), "connected");
}

#[test]
fn no_other_program_can_be_run() {
    let folder = tempfile::tempdir().unwrap();
    let code = "exec('touch ran', $lines, $status); exec('command -v git', $lines, $found); exec('touch ran 2>/dev/null');
        echo json_encode([$status, $found, $lines, pclose(popen('touch ran | cat', 'r')), proc_open(['touch', 'ran'], [], $pipes)]);";
    let (_, stdout, stderr) = outcome(&mut run(folder.path(), &["-r", code]), "");
    assert_eq!(stdout, "[127,1,[],127,false]");
    assert_eq!(stderr.matches("Other programs cannot be run").count(), 3, "{stderr}");
    assert!(!folder.path().join("ran").exists());
}

#[test]
fn a_tenants_command_has_its_files_environment_and_memory_limit() {
    let server = Tenant::classic().with("env.NAME = 'the tenants'\nlimits.memory = '64MiB'").serve();
    let as_tenant = |arguments: &[&str]| {
        outcome(
            run(server.folder.path(), &["-m", "kraal.toml", "-t", "classic", "--user", &current_uid()])
                .args(arguments)
                .env("SECRET", "1"),
            "",
        )
    };
    assert_eq!(as_tenant(&["hello.php"]), (0, "hello".into(), String::new()));
    assert_eq!(
        as_tenant(&["-r", "echo json_encode([getcwd(), getenv()]);"]).1,
        r#"["\/app",{"NAME":"the tenants","HOME":"\/tmp"}]"#
    );
    let (status, _, stderr) =
        as_tenant(&["-d", "memory_limit=-1", "-r", "str_repeat('x', (int) getenv('N') + (100 << 20));"]);
    assert!(status != 0 && stderr.contains("limits.memory"), "{status} {stderr}");
}

#[cfg(target_arch = "x86_64")]
#[test]
fn php_starts_on_a_processor_with_no_extensions() {
    let mut emulated = Command::new("qemu-x86_64");
    emulated.args([
        "-cpu",
        "qemu64",
        KRAAL,
        "run",
        "-r",
        "echo floor(2.5), strtoupper(str_repeat('a', 20)), crc32('a');",
    ]);
    assert_eq!(output_of(&mut emulated), "2AAAAAAAAAAAAAAAAAAAA3904355907");
}
