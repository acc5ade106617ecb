//! Behaviour that a site relies on when it migrates from PHP-FPM.

use crate::support::mocks::{self, Resolver};
use crate::support::server::in_every_mode;
use crate::support::services::keys_for;
use crate::support::{Server, Tenant, in_parallel};
use serde_json::json;

#[test]
fn user_ini_files_apply_from_the_root_down_and_only_to_their_own_folders() {
    let server = Tenant::classic().with("workers = 1").serve();
    server.write("classic/.user.ini", "\u{feff}precision = 5\r\nuser_agent = top\r\nallow_url_fopen = Off\r\n");
    server.write("classic/files/.user.ini", "precision = 7\nupload_max_filesize = 9M");
    let names = ["precision", "user_agent", "upload_max_filesize", "allow_url_fopen"];
    assert_eq!(names.map(|name| server.call("ini_get", &[name])), ["7", "top", "9M", "1"]);
    assert_eq!(server.evaluate("return [ini_get('precision'), ini_get('upload_max_filesize')];"), json!(["5", "2M"]));
}

#[test]
fn guest_dir_moves_the_tenants_folder() {
    let server = Tenant::classic().with("guest_dir = '/var/www/html'").serve();
    let code = "return [$_SERVER['DOCUMENT_ROOT'], is_writable('/var/www/html/data'), is_dir('/app')];";
    assert_eq!(server.evaluate(code), json!(["/var/www/html", true, false]));
}

#[test]
fn a_tenant_reaches_its_own_hosts_with_no_rule_and_no_other_tenant_that_way() {
    let server = Server::of(&[Tenant::classic(), Tenant::worker()]);
    assert_eq!(server.evaluate("return file_get_contents('http://classic/hello.php');"), "hello");
    let as_host = |host| {
        format!(
            "curl_setopt_array($c = curl_init('http://classic/hello.php'), [CURLOPT_RETURNTRANSFER => 1, CURLOPT_HTTPHEADER => ['Host: {host}']]); return curl_exec($c);"
        )
    };
    assert_eq!(["classic", "worker"].map(|host| server.evaluate(&as_host(host))), ["hello", "421 Misdirected Request"]);
    assert_eq!(
        server.evaluate("return [@file_get_contents('http://worker/hello.php'), @fsockopen('classic', 22)];"),
        json!([false, false])
    );
}

#[test]
fn invalidating_or_resetting_opcache_reaches_every_instance() {
    for tenant in [Tenant::classic(), Tenant::worker(), Tenant::frankenphp()] {
        let server =
            tenant.with("workers = 3\nini.opcache = { validate_timestamps = 0, file_update_protection = 0 }").serve();
        let everywhere =
            || in_parallel(3, |_| server.evaluate("usleep(300_000); return require '/app/data/edition.php';"));
        let publish = |edition: u32, then: &str| {
            server.evaluate(&format!(
                "file_put_contents('/app/data/edition.php', '<?php return {edition};'); return {then};"
            ))
        };
        publish(1, "0");
        assert_eq!(everywhere(), [1; 3]);
        publish(2, "0");
        assert!(everywhere().contains(&json!(1)));
        assert_eq!(
            (publish(3, "opcache_invalidate('/app/data/../data/edition.php', true)"), everywhere()),
            (json!(true), vec![json!(3); 3])
        );
        assert_eq!((publish(4, "opcache_reset()"), everywhere()), (json!(true), vec![json!(4); 3]));
        publish(5, r#"exec('php -r \'opcache_invalidate("/app/data/edition.php", true);\'')"#);
        assert_eq!(everywhere(), [5; 3]);
    }
}

#[test]
fn dns_queries_go_through_the_host_and_obey_allow_outbound() {
    let resolver = Resolver::start(1);
    let tenant = Tenant::classic().with("allow_outbound = ['known.test:25', '*.wild.test:25', '127.0.0.1:25']");
    let server = Server::with_variables(&[tenant], &[("RESOLVERS", &resolver.address.to_string())]);
    let code = "getmxrr('known.test', $hosts, $weights); $address = fn ($name) => array_column(dns_get_record($name, DNS_A), 'ip');
        return [$hosts, $weights, $address('known.test'), checkdnsrr('other.wild.test'), gethostbyaddr('127.0.0.1') !== '127.0.0.1'];";
    assert_eq!(server.evaluate(code), json!([["mail.known.test"], [10], ["127.0.0.1"], false, true]));
    assert_eq!(
        server.evaluate("return [@dns_get_record('known.elsewhere', DNS_TXT), gethostbyaddr('10.0.0.1')];"),
        json!([false, "10.0.0.1"])
    );
    assert!(
        !resolver.queries.lock().unwrap().iter().any(|name| name.contains("elsewhere") || name.contains("10.in-addr"))
    );
}

#[test]
fn the_sockets_extension_is_a_client_with_timeouts() {
    let echo = mocks::tcp(mocks::echo);
    in_every_mode(&keys_for(echo), |server| {
        let code = "socket_connect($socket = socket_create(AF_INET, SOCK_STREAM, SOL_TCP), getenv('HOST'), getenv('PORT'));
            socket_set_option($socket, SOL_SOCKET, SO_RCVTIMEO, ['sec' => 1, 'usec' => 0]); socket_write($socket, 'ping');
            return [socket_read($socket, 9), socket_read($socket, 9), socket_last_error($socket) === SOCKET_EAGAIN, @socket_listen($socket)];";
        assert_eq!(server.evaluate(code), json!(["ping", false, true, false]));
    });
}

#[test]
fn a_phar_serves_its_own_files_by_path_info() {
    let server = Tenant::classic().with("ini.phar.readonly = false").serve();
    server.evaluate(
        "$phar = new Phar('/app/data/site.phar'); $phar['page.php'] = '<?php echo 6 * 7;';
        $phar->setStub('<?php Phar::webPhar(); __HALT_COMPILER();');",
    );
    std::fs::copy(server.path("data/site.phar"), server.path("site.phar.php")).unwrap();
    assert_eq!(server.get("/site.phar.php/page.php").text(), "42");
}
