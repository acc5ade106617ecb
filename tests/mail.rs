//! `mail()`, through a tenant's relay.

use crate::support::mocks::Relay;
use crate::support::{Server, Tenant};

const SIMPLE: &str = "return mail('ada@a.example', 'Hello', 'text');";

fn sender(relay: &Relay, login: &str, keys: &str) -> Server {
    Tenant::classic().with(&format!("smtp = 'smtp://{login}{}'\n{keys}", relay.address)).serve()
}

#[test]
fn a_message_reaches_all_its_addressees_and_hides_its_blind_copies() {
    let relay = Relay::start();
    let code = r#"return mail('Ada <ada@a.example>, bob@a.example', 'Hello', "one\n.\rtwo", ['Bcc' => 'eve@a.example', 'From' => 'shop@a.example'], '-f bounce@a.example');"#;
    assert_eq!(sender(&relay, "name:p%40ss@", "").evaluate(code), true);
    let said = relay.await_message("Subject: Hello");
    let (envelope, message) = said.split_once("DATA\n").unwrap();
    for line in [
        "AUTH PLAIN AG5hbWUAcEBzcw==",
        "FROM:<bounce@a.example>",
        "TO:<ada@a.example>",
        "TO:<bob@a.example>",
        "TO:<eve@a.example>",
    ] {
        assert!(envelope.contains(line), "{said}");
    }
    assert!(
        !message.contains("eve@") && message.contains("\nDate: ") && message.ends_with("\n\none\n..\ntwo\n.\n"),
        "{said}"
    );
}

#[test]
fn with_no_relay_or_a_refusal_mail_is_false_and_logged() {
    let server = Tenant::classic().serve();
    assert_eq!(server.evaluate(SIMPLE), false);
    server.await_line("message", "the tenant has no `smtp` relay");

    let server = sender(&Relay::start(), "", "");
    assert_eq!(server.evaluate(&SIMPLE.replace("ada", "unknown")), false);
    assert_eq!(server.await_line("message", "no such user")["event"], "mail_failed");
}

#[test]
fn a_tenant_sends_no_more_than_its_rate_and_cannot_reach_the_relay_itself() {
    let relay = Relay::start();
    let server = sender(&relay, "", "limits.mail_rate = 2");
    assert_eq!([(); 3].map(|()| server.evaluate(SIMPLE)), [true, true, false]);
    server.await_line("limit", "limits.mail_rate");
    assert_eq!(relay.heard.lock().unwrap().len(), 2);
    assert_eq!(server.evaluate(&format!("return @fsockopen('tcp://{}');", relay.address)), false);
}
