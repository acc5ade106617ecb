//! `mail()`, through a tenant's relay.

use crate::support::mocks::Relay;
use crate::support::{Server, Tenant, debian_libraries};
use serde_json::json;

const SIMPLE: &str = "return mail('ada@a.example', 'Hello', 'text');";

fn sender(relay: &Relay, login: &str, keys: &str) -> Server {
    Tenant::classic().with(&format!("smtp = 'smtp://{login}{}'\n{keys}", relay.address)).serve()
}

#[test]
fn a_message_reaches_all_its_recipients_and_hides_its_bcc() {
    let relay = Relay::start();
    let code = r#"return mail('Ada <ada@a.example>, bob@a.example', 'Hello', "one\n.\rtwo", ['Bcc' => 'eve@a.example', 'From' => 'shop@a.example'], '-f bounce@a.example');"#;
    assert_eq!(sender(&relay, "name:p%40ss@", "").evaluate(code), true);
    let transcript = relay.await_message("Subject: Hello");
    let (envelope, message) = transcript.split_once("DATA\n").unwrap();
    for line in [
        "AUTH PLAIN AG5hbWUAcEBzcw==",
        "FROM:<bounce@a.example>",
        "TO:<ada@a.example>",
        "TO:<bob@a.example>",
        "TO:<eve@a.example>",
    ] {
        assert!(envelope.contains(line), "{transcript}");
    }
    assert!(
        !message.contains("eve@") && message.contains("\nDate: ") && message.ends_with("\n\none\n..\ntwo\n.\n"),
        "{transcript}"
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
    assert_eq!(relay.transcripts.lock().unwrap().len(), 2);
    assert_eq!(server.evaluate(&format!("return @fsockopen('tcp://{}');", relay.address)), false);
}

#[test]
fn a_refused_or_malformed_recipient_does_not_affect_the_others() {
    let relay = Relay::start();
    let server = sender(&relay, "", "");
    for (index, wrong) in ["unknown@a.example", "two@signs@"].into_iter().enumerate() {
        let code = format!("return mail('ada@a.example, {wrong}, bob@a.example', 'Number {index}', 'text');");
        assert_eq!(server.evaluate(&code), true);
        let transcript = relay.await_message(&format!("Subject: Number {index}"));
        assert!(transcript.contains("TO:<ada@a.example>") && transcript.contains("TO:<bob@a.example>"), "{transcript}");
        assert_eq!(server.await_line("recipient", wrong)["event"], "mail_failed");
    }
}

#[test]
fn mail_takes_local_names_and_the_null_sender_as_sendmail_does() {
    let relay = Relay::start();
    let server = sender(&relay, "", "");
    let cases = [
        ("root", "", "FROM:<classic@classic>\nRCPT TO:<root@classic>\n"),
        ("root, Bob <bob@a.example>", "-fwww", "FROM:<www@classic>\nRCPT TO:<root@classic>\nRCPT TO:<bob@a.example>\n"),
        ("\"Lovelace, Ada\" <ada@a.example>", "-f '<>'", "FROM:<>\nRCPT TO:<ada@a.example>\nDATA"),
        ("ada@a.example", "-f<>", "FROM:<>\n"),
    ];
    for (index, (to, options, envelope)) in cases.into_iter().enumerate() {
        assert_eq!(
            server.evaluate(&format!("return mail('{to}', 'Number {index}', 'text', [], \"{options}\");")),
            true
        );
        let transcript = relay.await_message(&format!("Subject: Number {index}"));
        assert!(transcript.contains(envelope) && transcript.contains("\nFrom: "), "{transcript}");
    }
}

#[test]
fn symfony_mailer_delivers_through_sendmail_on_a_pipe_and_by_smtp() {
    for dsn in ["native://default", "sendmail://default", "sendmail://default%3Fcommand=sendmail%2520-t"] {
        let relay = Relay::start();
        let server = sender(&relay, "", &debian_libraries());
        assert_eq!(server.get(&format!("/mail/symfony.php?dsn={dsn}")).json(), json!([true, false, true]), "{dsn}");
        let transcript = relay.await_message("For ada@a.example");
        let (envelope, message) = transcript.split_once("DATA\n").unwrap();
        assert!(
            envelope.contains("FROM:<shop@a.example>\nRCPT TO:<ada@a.example>\nRCPT TO:<eve@a.example>"),
            "{transcript}"
        );
        assert!(
            message.ends_with("\nfirst\n..dotted\n..\nlast\n.\n") && !message.contains("eve@"),
            "{dsn}: {transcript}"
        );
        relay.await_message("For bob@a.example");
    }
}
