//! Decides when a connection that makes no progress is closed.

use crate::http::transport::activity::Phase;
use std::time::Duration;
use tokio::time::Instant;

/// However short the timeouts are, a connection that has a request in flight is not checked more often than this.
pub const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Closing an idle HTTP/1 connection loses a request that is on its way. So a replaced server waits this long for the
/// next one, whose response tells the client to reconnect.
const REPLACED_IDLE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Timeouts {
    pub header: Duration,
    /// It is no shorter than `header`.
    pub idle: Duration,
    pub write: Duration,
}

pub struct ConnectionState {
    pub phase: Phase,
    /// When the graceful shutdown began, if it has.
    pub closing_since: Option<Instant>,
    /// When another server took over, if one has.
    pub replaced_at: Option<Instant>,
    pub is_http_2: bool,
    /// A request was rejected before the connection had reached any site.
    pub is_rejected: bool,
    /// Nothing of the next request has arrived, and plenty of connection permits are free.
    pub may_idle_long: bool,
}

#[derive(Debug, PartialEq)]
pub enum Action {
    CheckAgainAt(Instant),
    /// Close the connection once the requests in flight have been answered.
    ShutDown,
    /// Close the connection at once.
    Close,
    /// Close the connection at once, and log that the client has exceeded the setting `limit`.
    TimeOut {
        limit: &'static str,
        message: &'static str,
    },
}

const HEADER_TIMEOUT: Action =
    Action::TimeOut { limit: "header_timeout_seconds", message: "a client sent no request in time" };
const WRITE_TIMEOUT: Action =
    Action::TimeOut { limit: "write_timeout_seconds", message: "a client did not read its response" };

impl Timeouts {
    pub fn shortest(&self) -> Duration {
        self.header.min(self.write)
    }

    pub fn check(&self, state: ConnectionState, now: Instant) -> Action {
        if state.is_rejected {
            return if state.closing_since.is_some() { Action::Close } else { Action::ShutDown };
        }
        let replaced_at = state.replaced_at.filter(|_| state.closing_since.is_none());
        // GOAWAY loses nothing: the requests that the client sends before it has seen the frame are still served.
        if replaced_at.is_some() && state.is_http_2 {
            return Action::ShutDown;
        }
        let idle_deadline = |since: Instant| {
            let usual = since + self.idle;
            replaced_at.map_or(usual, |replaced| usual.min(since.max(replaced) + REPLACED_IDLE_TIMEOUT))
        };
        // Nothing resets the timer when the phase changes, so the next check must come before any new deadline can.
        let interval = if replaced_at.is_some() { Duration::ZERO } else { self.shortest() };
        let next_check = now + interval.max(MIN_CHECK_INTERVAL);
        let (deadline, action) = match (state.phase, state.closing_since) {
            (Phase::New { since }, _) => (since + self.header, HEADER_TIMEOUT),
            (Phase::Idle { since }, None) if state.may_idle_long => (idle_deadline(since), Action::ShutDown),
            (Phase::Idle { since }, None) => (since + self.header, Action::ShutDown),
            // The end of the last response may still be in a buffer, so the shutdown gets time to send it.
            (Phase::Idle { since }, Some(closing)) => (since.max(closing) + self.header, Action::Close),
            (Phase::Busy { write_deadline: Some(deadline) }, _) => (deadline, WRITE_TIMEOUT),
            (Phase::Busy { write_deadline: None }, _) => return Action::CheckAgainAt(next_check),
        };
        if now < deadline { Action::CheckAgainAt(deadline.min(next_check)) } else { action }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUTS: Timeouts =
        Timeouts { header: Duration::from_secs(5), idle: Duration::from_secs(60), write: Duration::from_secs(30) };

    fn state(phase: Phase) -> ConnectionState {
        ConnectionState {
            phase,
            closing_since: None,
            replaced_at: None,
            is_http_2: false,
            is_rejected: false,
            may_idle_long: false,
        }
    }

    #[test]
    fn only_a_client_that_keeps_the_server_waiting_times_out() {
        let since = Instant::now();
        let at = |seconds| since + Duration::from_secs(seconds);
        assert_eq!(TIMEOUTS.check(state(Phase::New { since }), at(4)), Action::CheckAgainAt(at(5)));
        assert_eq!(TIMEOUTS.check(state(Phase::New { since }), at(5)), HEADER_TIMEOUT);
        assert_eq!(TIMEOUTS.check(state(Phase::Busy { write_deadline: Some(at(30)) }), at(30)), WRITE_TIMEOUT);
        assert_eq!(TIMEOUTS.check(state(Phase::Busy { write_deadline: None }), at(900)), Action::CheckAgainAt(at(905)));
    }

    #[test]
    fn a_replaced_server_closes_no_connection_on_which_a_request_is_likely_to_arrive() {
        let since = Instant::now();
        let at = |seconds| since + Duration::from_secs(seconds);
        let replaced = |phase| ConnectionState { replaced_at: Some(at(20)), may_idle_long: true, ..state(phase) };
        let stays = |state, now| TIMEOUTS.check(state, at(now)) == Action::CheckAgainAt(at(now) + MIN_CHECK_INTERVAL);
        assert!(stays(replaced(Phase::New { since: at(19) }), 23));
        assert!(stays(replaced(Phase::Idle { since }), 24));
        assert_eq!(TIMEOUTS.check(replaced(Phase::Idle { since }), at(25)), Action::ShutDown);
        assert!(stays(replaced(Phase::Busy { write_deadline: None }), 900));
        assert!(stays(replaced(Phase::Idle { since: at(900) }), 904));
        let http_2 = ConnectionState { is_http_2: true, ..replaced(Phase::Idle { since }) };
        assert_eq!(TIMEOUTS.check(http_2, at(20)), Action::ShutDown);
    }

    #[test]
    fn an_idle_connection_is_shut_down_gracefully_before_it_is_closed() {
        let since = Instant::now();
        let at = |seconds| since + Duration::from_secs(seconds);
        let idle = || state(Phase::Idle { since });
        let closing = || ConnectionState { closing_since: Some(at(5)), ..idle() };
        let kept = || ConnectionState { may_idle_long: true, ..idle() };
        assert_eq!(TIMEOUTS.check(idle(), at(5)), Action::ShutDown);
        assert_eq!(TIMEOUTS.check(closing(), at(6)), Action::CheckAgainAt(at(10)));
        assert_eq!(TIMEOUTS.check(closing(), at(10)), Action::Close);
        assert_eq!(TIMEOUTS.check(kept(), at(5)), Action::CheckAgainAt(at(10)));
        assert_eq!(TIMEOUTS.check(kept(), at(60)), Action::ShutDown);
        assert_eq!(TIMEOUTS.check(ConnectionState { is_rejected: true, ..kept() }, at(0)), Action::ShutDown);
    }
}
