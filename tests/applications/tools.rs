//! Composer and PHPUnit, under `kraal run`.

use super::debian_path;
use crate::support::{folder_with, kraal_in};
use std::path::Path;

#[track_caller]
fn run(folder: &Path, arguments: &[&str]) -> (bool, String) {
    let usr =
        ["share/php", "bin"].map(|path| format!("--dir={}::/usr/{path}", debian_path("usr").join(path).display()));
    kraal_in(folder, &[&["run", &usr[0], &usr[1]], arguments].concat())
}

#[test]
fn composer_installs_from_a_local_repository_and_runs_a_script() {
    let project = r#"{
        "repositories": [{"type": "artifact", "url": "zips"}, {"type": "path", "url": "linked"}, {"packagist.org": false}],
        "require": {"local/zipped": "^1", "local/linked": "@dev", "ext-intl": "*"},
        "scripts": {"post-autoload-dump": "@php use.php"}
    }"#;
    let pack = r#"<?php $zip = new ZipArchive(); $zip->open('zips/zipped.zip', ZipArchive::CREATE);
        $zip->addFromString('composer.json', '{"name": "local/zipped", "version": "1.2.0", "autoload": {"classmap": ["."]}}');
        $zip->addFromString('Zipped.php', '<?php class Zipped { const WORD = "unzipped"; }');"#;
    let folder = folder_with(&[
        ("composer.json", project),
        ("pack.php", pack),
        ("zips/", ""),
        ("linked/composer.json", r#"{"name": "local/linked", "autoload": {"files": ["word.php"]}}"#),
        ("linked/word.php", "<?php const WORD = 'linked';"),
        ("use.php", "<?php require 'vendor/autoload.php'; echo Zipped::WORD, ' and ', WORD;"),
    ]);
    assert!(run(folder.path(), &["pack.php"]).0);
    let (succeeded, output) = run(folder.path(), &["/usr/bin/composer", "install", "--no-interaction"]);
    assert!(succeeded && output.contains("unzipped and linked"), "{output}");
}

#[test]
fn phpunit_runs_a_suite_and_a_test_in_a_process_of_its_own() {
    let suite = r#"<?php class SumTest extends PHPUnit\Framework\TestCase {
        function testMock() { $this->assertSame(0, $this->createMock(Countable::class)->count()); }
        #[PHPUnit\Framework\Attributes\RunInSeparateProcess]
        function testApart() { $this->assertNotEquals(file_get_contents('parent'), getmypid()); }
        function testWrong() { $this->assertSame(5, 2 + 2); }
    }"#;
    let config =
        "<phpunit bootstrap='boot.php'><testsuite name='all'><directory>tests</directory></testsuite></phpunit>";
    let boot = "<?php file_exists('parent') || file_put_contents('parent', getmypid());";
    let folder = folder_with(&[("tests/SumTest.php", suite), ("phpunit.xml", config), ("boot.php", boot)]);
    let (succeeded, output) = run(folder.path(), &["/usr/bin/phpunit"]);
    assert!(!succeeded && output.contains("Tests: 3, Assertions: 3, Failures: 1."), "{output}");
}
