//! Request targets that nginx and Apache accept although they are not well-formed URLs.

use crate::support::client::Connection;
use crate::support::{Server, Tenant};
use serde_json::json;

#[test]
fn raw_bytes_in_a_target_reach_php_and_those_in_a_body_are_untouched() {
    let server = Tenant::classic().serve();
    let code = b"return bin2hex($_SERVER['PATH_INFO'] . $_GET['q'] . '\r\n\r\nGET /?<\xe9 ');";
    let head = format!(" HTTP/1.1\r\nHost: classic\r\nContent-Length: {}\r\n\r\n", code.len());
    let request = [b"POST /evaluate.php/`<>\xe9?q=\"<>\xe9\xc3\xa9", head.as_bytes(), code].concat();
    let expected: String = b"/`<>\xe9\"<>\xe9\xc3\xa9\r\n\r\nGET /?<\xe9 ".map(|byte| format!("{byte:02x}")).concat();
    let mut connection = Connection::open(server.address);
    connection.write_bytes(&request.repeat(3));
    for _ in 0..3 {
        assert_eq!(connection.response().json(), expected);
    }
    for target in ["/hello.php?a b", "/hello.php?\t", "/hello.php?\x7f", "/hello.php?\r<"] {
        assert_eq!(server.get(target).status, 400, "{target:?}");
    }
}

#[test]
fn a_target_in_absolute_form_replaces_host_but_cannot_name_another_site() {
    let server = Server::of(&[Tenant::classic(), Tenant::site("other")]);
    let send = |head: &str| {
        let mut connection = Connection::open(server.address);
        connection.write_bytes(format!("GET {head}\r\n\r\n").as_bytes());
        connection.response()
    };
    for rest in ["HTTP/1.1\r\nHost: classic:81", "HTTP/1.1\r\nHost: CLASSIC", "HTTP/1.0"] {
        let seen = &send(&format!("http://classic:81/sapi/describe.php?a=1 {rest}")).json()["server"];
        assert_eq!(json!([seen["HTTP_HOST"], seen["REQUEST_URI"]]), json!(["classic:81", "/sapi/describe.php?a=1"]));
    }
    for head in [
        "http://other/hello.php HTTP/1.1\r\nHost: classic",
        "http://classic/hello.php HTTP/1.1",
        "http://a@classic/hello.php HTTP/1.1\r\nHost: classic",
        "ftp://classic/hello.php HTTP/1.1\r\nHost: classic",
    ] {
        assert_eq!(send(head).status, 400, "{head}");
    }
}

#[test]
fn a_connection_between_requests_outlasts_the_header_timeout_until_its_next_head_begins() {
    let timeouts = [("HEADER_TIMEOUT_SECONDS", "1"), ("IDLE_TIMEOUT_SECONDS", "600")];
    let server = Server::with_variables(&[Tenant::classic()], &timeouts);
    let request = server.request("/hello.php");
    let [mut idle, mut slow] = [(); 2].map(|()| {
        let mut connection = request.begin();
        assert_eq!(connection.response().text(), "hello");
        connection
    });
    slow.write_bytes(b"GET / HTTP/1.1\r\nHost: cla");
    slow.await_close();
    idle.write(&request);
    assert_eq!(idle.response().text(), "hello");
}
