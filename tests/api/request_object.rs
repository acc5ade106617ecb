//! `oxphp_http_request()`, and the objects that it returns.

use crate::support::server::in_every_mode;
use crate::support::{Request, Server, Tenant, in_parallel};
use serde_json::{Value, json};

const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\x02\0\0\0\x90wS\xde";

/// Sends the request, and returns the result of `code`, which finds the request object in `$request`.
#[track_caller]
fn evaluate_with(request: Request, code: &str) -> Value {
    request.header("X-Code", code.replace('\n', " ")).send().json()
}

fn plain_request(server: &Server) -> Request {
    server.request("/api/ask.php")
}

#[test]
fn the_request_object_describes_the_request() {
    let code = "return [$request->method(), $request->isMethod('put'), $request->isMethod('GET'), $request->path(),
        $request->queryString(), $request->fullUri(), $request->scheme(), $request->isSecure(), $request->host(), $request->port(),
        $request->ip(), $request->httpProtocol(), $request->httpProtocolVersion(), $request->contentType(),
        $request->startTime() === $_SERVER['REQUEST_TIME'], $request->startTime(asFloat: true) === $_SERVER['REQUEST_TIME_FLOAT']];";
    let server = Server::with_preamble("server.trusted_proxies = ['127.0.0.1']", &[Tenant::classic()], &[]);
    let path = "/api/ask.php";
    let uri = "http://classic:81/api/ask.php?a=%20";
    assert_eq!(
        evaluate_with(server.request_to("classic:81", "/api/ask.php?a=%20").post("text/x", "").method("PUT"), code),
        json!([
            "PUT",
            true,
            false,
            path,
            "a=%20",
            uri,
            "http",
            false,
            "classic",
            81,
            "127.0.0.1",
            "HTTP/1.1",
            "1.1",
            "text/x",
            true,
            true
        ])
    );
    let uri = "https://classic/api/ask.php";
    assert_eq!(
        evaluate_with(
            plain_request(&server).header("X-Forwarded-For", "192.0.2.7").header("X-Forwarded-Proto", "https"),
            code
        ),
        json!([
            "GET",
            false,
            true,
            path,
            null,
            uri,
            "https",
            true,
            "classic",
            443,
            "192.0.2.7",
            "HTTP/1.1",
            "1.1",
            null,
            true,
            true
        ])
    );
}

#[test]
fn fields_headers_and_bodies_can_be_read_with_superglobals_off() {
    // These modes have their own entry script, because `worker.php` needs `$_SERVER` to find the script to run.
    for mode in ["", "mode = 'worker'\nentry = 'api/worker.php'", "mode = 'snapshot'\nentry = 'api/worker.php'"] {
        let server = Tenant::site("site").with("superglobals_enabled = false").with(mode).serve();
        let code = "return [$request->query(), $request->query('a.b'), $request->query('none', 5), $_GET];";
        assert_eq!(
            evaluate_with(server.request("/api/ask.php?a.b=1+2&bare&l[]=1&l[]=%26&twice=1&twice=2"), code),
            json!([{ "a.b": "1 2", "bare": "", "l": ["1", "&"], "twice": "2" }, "1 2", 5, []])
        );
        let code = "return [$request->cookies(), $request->cookie('a.b'), $request->cookie('none', 'd'), $request->header('x-NAME'),
            $request->header('none', 'd'), $request->header('none'), $request->hasHeader('X-name'), $request->hasHeader('none'),
            array_keys($request->headers())];";
        assert_eq!(
            evaluate_with(
                plain_request(&server).header("Cookie", "a.b=1+%32; c=; a.b=3").header("X-Name", "Ada"),
                code
            ),
            json!([{ "a.b": "1+2", "c": "" }, "1+2", "d", "Ada", "d", null, true, false, ["host", "cookie", "x-name", "x-code"]])
        );
        let code = "return [$request->payload(), $request->payload('a', 'none'), $request->body()];";
        for (method, (kind, body, payload)) in ["POST", "PATCH"].into_iter().flat_map(|method| {
            [
                ("application/x-www-form-urlencoded", "a=1&b.c=2", json!({ "a": "1", "b.c": "2" })),
                ("Application/JSON; charset=utf-8", r#"{"a":[1]}"#, json!({ "a": [1] })),
                ("application/merge-patch+json", "7", json!(7)),
                ("application/json", "{", Value::Null),
                ("text/plain", "a=1", Value::Null),
            ]
            .map(|case| (method, case))
        }) {
            let item = payload.get("a").cloned().unwrap_or(json!("none"));
            assert_eq!(
                evaluate_with(plain_request(&server).post(kind, body).method(method), code),
                json!([payload, item, body])
            );
        }
    }
}

#[test]
fn a_query_is_parsed_as_php_parses_it_for_names_that_php_does_not_mangle() {
    let server = Tenant::classic().serve();
    let mut random = fastrand::Rng::with_seed(8);
    let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
    for _ in 0..200 {
        let names = ["a", "b", "0", "%61"];
        let brackets = ["", "", "", "[]", "[a]", "[0]", "[7]", "%5B-1%5D"];
        let field = |_| {
            [pick(&names), pick(&brackets), pick(&brackets), pick(&["", "=", "=x+%2", "=%3D=%00"]), pick(&["&", "&&"])]
                .concat()
        };
        let target = format!("/api/ask.php?{}", String::from_iter((0..5).map(field)));
        let both = evaluate_with(server.request(&target), "return [serialize($request->query()), serialize($_GET)];");
        assert_eq!(both[0], both[1], "{target}");
    }
    let many = format!("/api/ask.php?{}", "a[]&".repeat(1001));
    assert_eq!(evaluate_with(server.request(&many), "return count($request->query('a'));"), 1000);
}

#[test]
fn uploads_are_files_with_any_method() {
    let parts =
        [("title", "", &b"Hi"[..]), ("photos[]", "a.txt", PNG), ("photos[]", "b.txt", b"text"), ("cv", "c", b"")];
    let code = "$file = $request->file('photos'); $names = fn ($files) => array_map(fn ($file) => $file->name(), $files);
        return [$request->payload(), $names($request->files()), $names($request->files('photos')), $request->files('none'),
        $request->file('none'), $file->size(), $file->error(), $file->isValid(), $file->clientType(), is_file($file->tmpPath()),
        $file->moveTo('/app/data/moved'), $file->moveTo('/app/data/again'), $file->type(), $request->files()[1]->tmpPath()];";
    in_every_mode("", |server| {
        for method in ["POST", "PUT"] {
            let mut answer = evaluate_with(plain_request(server).multipart(&parts).method(method), code);
            let left_over = answer.as_array_mut().unwrap().pop().unwrap();
            let all = ["a.txt", "b.txt", "c"];
            let photos = ["a.txt", "b.txt"];
            let size = PNG.len();
            assert_eq!(
                answer,
                json!([{ "title": "Hi" }, all, photos, [], null, size, 0, true, "", true, true, false, "image/png"])
            );
            assert_eq!(std::fs::read(server.path("data/moved")).unwrap(), PNG);
            assert_eq!(server.evaluate(&format!("return file_exists({left_over});")), false);
        }
    });
    let server = Tenant::classic().with("ini.upload_max_filesize = 4").serve();
    let code = "$file = $request->file('photos'); return [$file->error(), $file->isValid(), $file->type(), $file->moveTo('/tmp/a')];";
    assert_eq!(
        evaluate_with(plain_request(&server).multipart(&parts), code),
        json!([1, false, "application/octet-stream", false])
    );
}

#[test]
fn attributes_belong_to_one_request_object_and_the_session_is_a_live_view() {
    in_every_mode("", |server| {
        let code = "$request->attributes()->set('a', null); $bag = $request->attributes(); $bag->set('b', [1]); $bag->set('c', 2);
            $bag->remove('c'); return [$bag->all(), $bag->has('a'), $bag->has('c'), $bag->get('b'), $bag->get('c', 3),
            oxphp_http_request()->attributes()->all()];";
        assert_eq!(
            evaluate_with(plain_request(server), code),
            json!([{ "a": null, "b": [1] }, true, false, [1], 3, []])
        );
        let code = "$before = $request->session(); session_start(); $session = $request->session(); $_SESSION['a'] = 1;
            return [$before, $session->id() === session_id(), $session->name(), $session->all(), $session->get('a'),
            $session->get('b', 2), $session->has('a'), $session->has('b')];";
        for _ in 0..2 {
            assert_eq!(
                evaluate_with(plain_request(server), code),
                json!([null, true, "PHPSESSID", { "a": 1 }, 1, 2, true, false])
            );
        }
    });
}

#[test]
fn concurrent_requests_each_have_their_own_request_object() {
    let server = Tenant::worker().with("workers = 1").serve();
    let code = "$here = Kept::$values['here'] ??= new ArrayObject(); $here[] = $request;
        while (count($here) < 8) oxphp_usleep(1000);
        $usable = array_filter((array) $here, function ($other) {
            try { return $other->path(); } catch (OxPHP\\Http\\Exception\\NoActiveRequestException) { return false; }
        });
        $own = [$request->query('n'), $request->payload('n'), $request->cookie('n')]; oxphp_usleep(1000);
        return [...$own, file_get_contents($request->file('f')->tmpPath()), count($usable)];";
    in_parallel(8, |number| {
        let n = number.to_string();
        let request = server.request(&format!("/api/ask.php?n={n}")).header("Cookie", format!("n={n}"));
        let request = request.multipart(&[("n", "", n.as_bytes()), ("f", "f", n.as_bytes())]);
        assert_eq!(evaluate_with(request.method(["POST", "PUT"][number % 2]), code), json!([n, n, n, n, 1]));
    });
}

#[test]
fn the_request_object_names_its_script() {
    let server = Tenant::classic().serve();
    let code = "return [$request->pathInfo(), $request->scriptName(), $request->scriptFilename()];";
    for (rest, info) in [("", json!(null)), ("/a%20b", json!("/a b"))] {
        let answer = evaluate_with(server.request(&format!("/api/ask.php{rest}")), code);
        assert_eq!(answer, json!([info, "/api/ask.php", "/app/api/ask.php"]));
    }
}

#[test]
fn the_payload_and_request_parse_body_read_the_same_body_in_either_order() {
    let readers = [
        "[$request->payload(), array_map(fn ($file) => is_uploaded_file($file->tmpPath()), $request->files())]",
        "[($both = request_parse_body())[0], array_map(is_uploaded_file(...), array_column($both[1], 'tmp_name'))]",
    ];
    // The bodies are over half of the limit, which must not count them twice.
    let long = "x".repeat(40_000);
    for tenant in [Tenant::classic(), Tenant::worker()] {
        let server = tenant.with("ini.post_max_size = '64K'").serve();
        let form = plain_request(&server).form(&format!("a={long}"));
        let multipart = plain_request(&server).multipart(&[("a", "", long.as_bytes()), ("f", "f", b"text")]);
        for (request, files) in [(form, json!([])), (multipart, json!([true]))] {
            for (method, first) in [("PUT", 0), ("PUT", 1), ("POST", 0), ("POST", 1)] {
                let code = format!("return [{}, {}, {0}, isset($_POST['a'])];", readers[first], readers[1 - first]);
                let each = json!([{ "a": long }, files]);
                let answer = evaluate_with(request.clone().method(method), &code);
                assert!(answer == json!([each, each, each, method == "POST"]), "{method} {code} {files}");
            }
        }
    }
}

#[test]
fn of_two_content_types_the_first_counts_for_the_payload_and_for_php() {
    let server = Tenant::classic().serve();
    let [form, other] = ["application/x-www-form-urlencoded", "application/json"];
    for (first, second, body, expected) in
        [(form, other, "a=1", json!([{ "a": "1" }, { "a": "1" }])), (other, form, "[1]", json!([[1], []]))]
    {
        let request = plain_request(&server).post(first, body).header("Content-Type", second);
        assert_eq!(evaluate_with(request, "return [$request->payload(), $_POST];"), expected);
    }
}

#[test]
fn a_boot_has_an_empty_request_and_the_command_line_has_none() {
    let server = Tenant::site("site").with("mode = 'worker'\nentry = 'api/worker.php'\nworkers = 1").serve();
    server.await_line("message", r#"at boot: ["","","","",[],[],null,"",[],"\/app\/api\/worker.php"]"#);
    let stale = "try { $GLOBALS['boot']->path(); } catch (RuntimeException $thrown) { return $thrown::class; }";
    assert_eq!(evaluate_with(plain_request(&server), stale), "OxPHP\\Http\\Exception\\NoActiveRequestException");
    let (succeeded, output) = server.kraal(&["run", "-r", "oxphp_http_request();"]);
    assert!(!succeeded && output.contains("NoActiveRequestException"), "{output}");
    server.process.terminate();
    server.await_line("message", "after the loop: OxPHP\\Http\\Exception\\WorkerIdleException");
}
