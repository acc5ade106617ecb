//! WebSockets, to a tenant's own daemon and to another server.

use super::{ACCEPTANCE, WITH_METRICS, await_usage, handshake, passing_to, reload, send, upstream};
use crate::http::assert_headers;
use crate::server::upgrade::replace;
use crate::support::client::Connection;
use crate::support::process::Process;
use crate::support::tls::{ECDSA, certificate};
use crate::support::{Server, Tenant, checkout, metrics, mocks, raise_descriptor_limit, wait_until};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::{ChildStdout, Command, Stdio};
use std::time::Duration;

fn route(port: u16) -> String {
    format!("proxy = [{{ paths = ['/app', '/apps'], daemon = {port} }}]")
}

fn chat(port: u16) -> Tenant {
    let daemon = format!("daemons = [{{ run = 'proxy/daemon.php {port}' }}]\nenv.GREETING = 'hello'");
    Tenant::classic().with(&daemon).with(&route(port))
}

/// Python's `websockets`, which obeys the commands of `websocket-client.py`.
struct Client(Process, BufReader<ChildStdout>);

impl Client {
    fn connect(server: &Server, is_secure: bool) -> Self {
        let mut python = Command::new("/usr/bin/python3");
        python.arg(checkout().join("tests/fixtures/websocket-client.py")).current_dir(&server.folder);
        if is_secure {
            python.args(["wss://classic/app/key", &server.listener("https_address").port().to_string(), "classic.crt"]);
        } else {
            python.args(["ws://classic/app/key", &server.address.port().to_string()]);
        }
        let mut process = Process(python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        let output = BufReader::new(process.0.stdout.take().unwrap());
        Self(process, output)
    }

    fn ask(&mut self, command: &str) -> String {
        writeln!(self.0.0.stdin.as_mut().unwrap(), "{command}").unwrap();
        self.1.by_ref().lines().next().expect("the client has ended").unwrap()
    }
}

/// An upstream that accepts the handshake, and then echoes bytes.
fn echo() -> SocketAddr {
    upstream(|_, stream| {
        send(stream, ACCEPTANCE);
        let mut output = stream.get_ref().try_clone().unwrap();
        let _ = std::io::copy(stream, &mut output);
    })
}

#[track_caller]
fn open(server: &Server, path: &str) -> Connection {
    let mut connection = handshake(server.request(path)).begin();
    assert_eq!(connection.head().status, 101);
    connection
}

#[track_caller]
fn assert_echoes(connection: &mut Connection) {
    const BYTES: &[u8; 12] = b"GET /<\xff> a\r\n";
    connection.write_bytes(BYTES);
    let mut echoed = [0; 12];
    connection.stream.read_exact(&mut echoed).unwrap();
    assert_eq!(&echoed, BYTES);
}

#[test]
fn a_real_client_holds_a_websocket_to_a_daemon_that_no_other_tenant_can_reach() {
    // The machine has a server on the daemon's port, which no route to a daemon may fall through to.
    let machines = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    machines.set_nonblocking(true).unwrap();
    let port = machines.local_addr().unwrap().port();
    let tenants = [
        chat(port).with("tls = { cert = 'classic.crt', key = 'classic.key' }"),
        Tenant::site("other").with(&route(port)),
    ];
    let mut server = Server::with_preamble("server.https_addr = 0", &tenants, &[]);
    certificate(server.folder.path(), "classic", "classic", ECDSA);
    server.restart_process();
    server.await_line("message", "serving");

    let mut clients = [false, true].map(|is_secure| Client::connect(&server, is_secure));
    assert_eq!(clients.each_mut().map(|client| client.ask("receive")), ["hello over http", "hello over https"]);
    let announce = |url: &str, event: &str| {
        format!(
            "return @file_get_contents('{url}/apps/1/events', false, stream_context_create(['http' =>
                ['method' => 'POST', 'header' => 'Content-Type: text/plain', 'content' => '{event}']]));"
        )
    };
    let private = format!("http://127.0.0.1:{port}");
    assert_eq!(server.evaluate_in("other", &announce(&private, "intruder")), false);
    let intruder = || server.request_to("other", "/apps/1/events").post("text/plain", "intruder");
    assert_eq!(intruder().send().status, 502);
    assert_eq!(handshake(server.request_to("other", "/app/key")).send().status, 502);
    assert!(machines.accept().is_err());

    assert_eq!(server.evaluate_in("classic", &announce(&private, "first")), "hello to 2");
    assert_eq!(server.request("/apps/1/events").post("text/plain", "second").send().text(), "hello to 2");
    for client in &mut clients {
        let answers = ["receive", "receive", "ping", "5", "300000", "close"].map(|command| client.ask(command));
        assert_eq!(answers, ["first", "second", "pong", "same", "same", "closed 1000"]);
    }
}

#[test]
fn a_route_to_a_daemon_outlasts_a_reload_and_a_restart() {
    let server = chat(8080).serve();
    server.await_line("message", "serving");
    let mut client = Client::connect(&server, false);
    assert_eq!(client.ask("receive"), "hello over http");
    reload(&server, |manifest| manifest);
    assert_eq!(client.ask("ping"), "pong");

    reload(&server, |manifest| manifest.replace("'hello'", "'welcome'"));
    assert_eq!(client.ask("receive"), "lost");
    // This request comes while there is no daemon, or just after, and waits for the new one.
    let mut held = open(&server, "/app/key");
    assert_eq!(server.get("/apps").text(), "welcome to 1");
    assert!(server.kraal(&["restart", "classic"]).0);
    held.await_close();
    assert_eq!(server.get("/apps").text(), "welcome to 0");
}

#[test]
fn hundreds_of_websockets_fit_the_default_limits_and_leave_the_pages_theirs() {
    raise_descriptor_limit();
    let server = Server::with_variables(&[chat(8080)], WITH_METRICS);
    server.await_line("message", "serving");
    let mut clients: Vec<_> = (0..300).map(|_| open(&server, "/app/key")).collect();
    await_usage(&server, "websockets", 300);
    await_usage(&server, "concurrent_requests", 0);
    let sockets = "for ($i = 0; $i < 30; $i++) $all[] = stream_socket_pair(STREAM_PF_UNIX, STREAM_SOCK_STREAM, 0);";
    assert_eq!(server.evaluate(&format!("{sockets} return count(array_filter($all));")), 30);
    assert_eq!(server.request("/apps/1/events").post("text/plain", "news").send().text(), "hello to 300");
    for client in &mut clients {
        let mut frames = [0; 23];
        client.stream.read_exact(&mut frames).unwrap();
        assert_eq!(&frames, b"\x81\x0fhello over http\x81\x04news");
    }
    drop(clients);
    await_usage(&server, "websockets", 0);
}

#[test]
fn websockets_have_a_limit_and_are_counted_and_logged() {
    let server = passing_to(echo(), "limits.websockets = 2");
    let [mut first, second] = [(); 2].map(|()| open(&server, "/api/socket"));
    assert_eq!(handshake(server.request("/api")).send().status, 529);
    server.await_line("limit", "limits.websockets");
    let bytes = |flow| metrics::current(&server, &format!("kraal_network_bytes_total flow=\"{flow}\"")).unwrap();
    let before = bytes("responses");
    assert_echoes(&mut first);
    wait_until("the bytes to be counted", || [bytes("requests"), bytes("responses") - before] == [12.0, 12.0]);
    drop(second);
    assert_eq!(server.await_line("path", "/api/socket")["status"], 101);
    await_usage(&server, "websockets", 1);
    assert_echoes(&mut open(&server, "/api"));
}

#[test]
fn websockets_are_not_evicted_and_leave_connections_for_pages() {
    let route = format!("proxy = [{{ paths = ['/api'], to = '{}' }}]", echo());
    let server = Server::with_variables(&[Tenant::classic().with(&route)], &[("MAX_CONNECTIONS", "20")]);
    let try_open = || {
        let mut connection = handshake(server.request("/api")).begin();
        (connection.head().status == 101).then_some(connection)
    };
    let mut sockets: Vec<_> = std::iter::from_fn(try_open).collect();
    assert!((10..16).contains(&sockets.len()), "{}", sockets.len());
    server.await_line("limit", "max_connections");
    let _silent: Vec<_> = (0..30).map(|_| Connection::open(server.address)).collect();
    assert_eq!(server.get("/hello.php").status, 200);
    sockets.iter_mut().for_each(assert_echoes);
}

#[test]
fn only_silence_for_stream_time_closes_a_websocket() {
    let route = format!("proxy = [{{ paths = ['/api'], to = '{}' }}]", echo());
    let tenant = Tenant::classic().with(&route).with("limits = { request_time = '1s', stream_time = '3s' }");
    let server = Server::with_variables(&[tenant], &[("HEADER_TIMEOUT_SECONDS", "1"), ("IDLE_TIMEOUT_SECONDS", "1")]);
    let [mut silent, mut talking] = [(); 2].map(|()| open(&server, "/api"));
    for _ in 0..3 {
        std::thread::sleep(Duration::from_millis(1300));
        assert_echoes(&mut talking);
    }
    silent.await_close();
    server.await_line("limit", "limits.stream_time");
}

#[test]
fn a_websocket_to_another_server_outlasts_a_reload_but_not_its_tenant_or_the_server() {
    let route = format!("proxy = [{{ paths = ['/'], to = '{}' }}]", echo());
    let tenants = ["classic", "disabled", "removed"].map(|name| Tenant::site(name).with(&route));
    let mut server = Server::with_variables(&tenants, &[("DRAIN_TIMEOUT_SECONDS", "600")]);
    let [mut kept, mut disabled, mut removed] = tenants.map(|tenant| {
        let mut connection = handshake(server.request_to(tenant.name(), "/")).begin();
        assert_eq!(connection.head().status, 101);
        connection
    });
    reload(&server, |manifest| manifest.replace("writable", "env.A = 'changed'\nwritable"));
    reload(&server, |manifest| {
        manifest
            .split("[tenants.removed]")
            .next()
            .unwrap()
            .replace("dir = 'disabled'", "dir = 'disabled'\nenabled = false")
    });
    disabled.await_close();
    removed.await_close();
    assert_echoes(&mut kept);
    server.process.terminate();
    kept.await_close();
    assert!(server.process.wait().success());
}

#[test]
fn a_tenant_cannot_bind_the_address_of_a_service_that_it_is_allowed() {
    let service = mocks::tcp(|mut stream| drop(stream.write_all(b"real")));
    let allowed = format!("allow_outbound = ['{service}']");
    let server = Server::of(&[
        Tenant::classic().with(&allowed),
        Tenant::site("own").with(&allowed).with(&route(service.port())),
    ]);
    let code = format!(
        "$own = @stream_socket_server('tcp://0.0.0.0:{}', $number, $error);
        return $own ? 'bound' : [$error, fread(stream_socket_client('tcp://{service}'), 4)];",
        service.port()
    );
    assert_eq!(server.evaluate(&code), serde_json::json!(["Address already in use", "real"]));
    server.await_line("event", "bind_refused");
    assert_eq!(server.evaluate_in("own", &code), "bound");
}

#[test]
fn a_request_that_a_daemon_has_not_accepted_when_it_exits_goes_to_its_successor() {
    let daemon = r#"daemons = [{ run = ['-r', '''if (file_exists("data/ran")) { $argv[1] = 80; require "proxy/daemon.php"; }
        touch("data/ran"); $read = [stream_socket_server("tcp://127.0.0.1:80")]; echo "leaving\n";
        stream_select($read, $none, $none, null);'''] }]"#;
    let server = Tenant::classic().with(daemon).with(&route(80)).with("env.GREETING = 'hello'").serve();
    server.await_line("message", "leaving");
    assert_eq!(server.request("/apps/1/events").post("text/plain", "news").send().text(), "hello to 0");
}

#[test]
fn in_an_upgrade_the_daemons_clients_are_sent_on_to_the_new_server() {
    let mut old = Server::with_variables(&[chat(8080)], &[("HEADER_TIMEOUT_SECONDS", "60")]);
    old.await_line("message", "serving");
    let mut socket = open(&old, "/app/key");
    let mut kept = old.request("/apps").begin();
    assert_eq!(kept.response().text(), "hello to 1");
    let new = replace(&old, &[]);
    socket.await_close();
    kept.write(&old.request("//apps/1/events?a=b").post("text/plain", "news"));
    let response = kept.response();
    assert_eq!(response.status, 307);
    assert_headers(&response, &[("location", "/apps/1/events?a=b"), ("connection", "close")]);
    assert!(old.process.wait().success());
    new.await_line("message", "serving");
    let _socket = open(&old, "/app/key");
    assert_eq!(old.get("/apps").text(), "hello to 1");
}
