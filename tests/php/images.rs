//! gd and Imagick give native PHP's results, and their pixels count against the tenant's memory only.

use crate::support::server::in_every_mode;
use crate::support::{KRAAL, Server, Tenant, checkout, wait_until};
use serde_json::json;
use std::fs;
use std::path::Path;
use std::process::Command;

fn native() -> Command {
    let php = std::env::var_os("NATIVE_PHP").expect("tests/run unpacks native PHP");
    Command::new(Path::new(&php).with_file_name("debian-php"))
}

fn ours() -> Command {
    let mut kraal = Command::new(KRAAL);
    kraal.arg("run");
    kraal
}

/// Copies a script of `fixtures/site/images` to `folder`, runs it there, and returns its output.
fn output_of(mut php: Command, folder: &Path, script: &str, arguments: &[&str]) -> String {
    fs::copy(checkout().join("tests/fixtures/site/images").join(script), folder.join(script)).unwrap();
    let run = php.current_dir(folder).arg(script).args(arguments).output().unwrap();
    assert!(run.status.success(), "{run:?}");
    String::from_utf8(run.stdout).unwrap()
}

/// The resident memory of the instance that answers, in MiB.
fn resident(server: &Server) -> u64 {
    server.evaluate("return getrusage()['ru_maxrss'] >> 10;").as_u64().unwrap()
}

/// The message of the exception that `code` throws, with `$image` a new `Imagick`.
fn refusal(server: &Server, code: &str) -> String {
    let code = format!("$image = new Imagick(); try {{ {code}; }} catch (Exception $e) {{ return $e->getMessage(); }}");
    server.evaluate(&code).as_str().unwrap_or_else(|| panic!("{code} succeeded")).to_owned()
}

#[test]
fn imagick_gives_the_same_pixels_and_errors_as_native_php() {
    let folder = tempfile::tempdir().unwrap();
    let [native, ours] = [native(), ours()].map(|php| output_of(php, folder.path(), "operations.php", &[]));
    assert!(native.lines().count() > 30 && native.lines().count() == ours.lines().count(), "{ours}");
    for (native, ours) in native.lines().zip(ours.lines()) {
        assert_eq!(ours, native);
    }
}

#[test]
fn gd_and_native_php_read_each_others_avif_files() {
    let folder = tempfile::tempdir().unwrap();
    for (writer, reader) in [(ours(), native()), (native(), ours())] {
        assert_eq!(output_of(writer, folder.path(), "avif.php", &["write", "a.avif"]), "1");
        let error: f64 = output_of(reader, folder.path(), "avif.php", &["read", "a.avif"]).parse().unwrap();
        assert!(error < 2.0, "{error}");
    }
}

#[test]
fn gd_reads_xpm() {
    let code = r#"file_put_contents('/tmp/a', '/* XPM */ static char *a[] = {"2 1 2 1", "r c #ff0000", "b c #0000ff", "rb"};');
        return imagecolorsforindex($image = imagecreatefromxpm('/tmp/a'), imagecolorat($image, 1, 0));"#;
    assert_eq!(Tenant::classic().serve().evaluate(code), json!({"red": 0, "green": 0, "blue": 255, "alpha": 0}));
}

#[test]
fn gd_rotates_a_phones_photo_at_the_default_limits() {
    let code = "$turned = imagerotate(imagecreatetruecolor(5712, 4284), 90, 0);
        return [ini_get('memory_limit'), imagesx($turned), memory_get_peak_usage() < 8 << 20];";
    assert_eq!(Tenant::classic().serve().evaluate(code), json!(["128M", 4284, true]));
}

#[test]
fn gd_refuses_an_image_that_is_larger_than_the_tenants_memory() {
    let code = "return [@imagecreatetruecolor(6000, 6000), error_get_last()['message']];";
    let warning =
        "imagecreatetruecolor(): Cannot allocate 144000000 more bytes for images with 134217728 bytes of memory";
    assert_eq!(Tenant::classic().with("limits.memory = '128MiB'").serve().evaluate(code), json!([false, warning]));
}

#[test]
fn pixels_are_freed_after_a_fatal_error() {
    in_every_mode("", |server| {
        let before = resident(server);
        let code = "$gd = imagecreatetruecolor(3000, 3000);
            ($magick = new Imagick())->newImage(2000, 2000, 'red');
            trigger_error('Stop', E_USER_ERROR);";
        server.request("/evaluate.php").post("text/plain", code).send();
        server.await_line("message", "Stop");
        wait_until("the pixels to be freed", || resident(server) < before + 12);
    });
}

#[test]
fn imagick_keeps_pixels_that_exceed_its_share_of_memory_in_a_file_that_a_trap_does_not_leave_behind() {
    let server = Tenant::classic().with("limits.memory = '60MiB'").serve();
    let code = "Imagick::setResourceLimit(Imagick::RESOURCETYPE_MEMORY, 1 << 40);
        ($image = new Imagick())->newImage(4000, 2000, 'red');";
    let report = "return [(int) Imagick::getResourceLimit(Imagick::RESOURCETYPE_MEMORY) >> 20,
        count(glob('/tmp/magick-*')), $image->getImagePixelColor(3999, 1999)->getColor()['r']];";
    assert_eq!(server.evaluate(&format!("{code} {report}")), json!([45, 1, 255]));

    let exhaust = "ini_set('memory_limit', '1G'); for (;;) $all[] = str_repeat('x', 1 << 20);";
    assert_eq!(server.request("/evaluate.php").post("text/plain", format!("{code} {exhaust}")).send().status, 500);
    wait_until("the file to be removed", || server.evaluate("return glob('/tmp/magick-*');") == json!([]));
}

#[test]
fn imagick_has_a_default_font() {
    let code = "($image = new Imagick())->newPseudoImage(90, 30, 'label:Крааль'); return $image->getImageColors() > 9;";
    assert_eq!(Tenant::classic().serve().evaluate(code), true);
}

#[test]
fn imagick_starts_no_program_and_follows_no_reference_in_an_image() {
    let server = Tenant::classic().serve();
    let pdf =
        "$rose = new Imagick('rose:'); $rose->setImageFormat('pdf'); $image->readImageBlob($rose->getImageBlob())";
    for (code, reason) in [
        (pdf, "security policy"),
        ("$image->readImageBlob('<?xml version=\"1.0\"?><svg><image href=\"/app/hello.php\"/></svg>')", "SVG"),
        ("$image->readImage('msl:/app/hello.php')", "no decode delegate"),
        ("$image->newPseudoImage(0, 0, 'label:@/app/hello.php')", "security policy"),
    ] {
        let message = refusal(&server, code);
        assert!(message.contains(reason), "{code}: {message}");
    }
}

#[test]
fn imagick_lists_options_and_artifacts_with_and_without_an_image() {
    let code = "$image = new Imagick(); $none = [$image->getOptions(), $image->getImageArtifacts()];
        $image->newImage(1, 1, 'red'); $image->setImageArtifact('a:b', 'c'); return [$none, $image->getImageArtifacts('a:*')];";
    assert_eq!(Tenant::classic().serve().evaluate(code), serde_json::json!([[[], []], { "a:b": "c" }]));
}

#[test]
fn copies_of_a_snapshot_that_has_used_imagick_share_no_random_numbers() {
    let server = Tenant::site("noise").with("mode = 'snapshot'\nentry = 'images/noise.php'").serve();
    let [first, second] = [(); 2].map(|()| server.get("/").json());
    assert_eq!(first["booted"], second["booted"]);
    for part in ["pixels", "file"] {
        assert_ne!(first["now"][part], second["now"][part]);
    }
}
