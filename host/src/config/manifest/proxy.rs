//! Checks a tenant's `proxy` routes against one another, and against the server's own sockets.

use super::builder::Builder;
use crate::config::parse::Severity;
use crate::config::settings::site::proxy::{ProxyRoute, Upstream};
use std::collections::HashSet;

impl Builder<'_> {
    /// A name can change its addresses, so the internal listener is looked for again at each connection.
    pub(super) fn check_proxy(&mut self, routes: &[ProxyRoute]) {
        let table = self.table;
        let mut paths = HashSet::new();
        for (index, route) in routes.iter().enumerate() {
            let origin = table.origin_of_item("proxy", index);
            if let Some(path) = route.paths.iter().find(|path| !paths.insert(path.as_str())) {
                self.problems.add(origin, format_args!("`/{}` is passed on twice", path.as_str()));
            }
            match &route.upstream {
                Upstream::Daemon(_) if table.get("daemons").is_none_or(|daemons| daemons.is_empty()) => {
                    self.problems.report(Severity::Notice, origin, "the tenant has no `daemons`, so this answers 502");
                }
                Upstream::Daemon(_) => {}
                Upstream::Internet { host, port, .. } => {
                    if self.server.internal_addr.is_some_and(|own| own.to_string() == format!("{host}:{port}")) {
                        self.problems.add(origin, "no path may be passed on to `internal_addr`");
                    }
                }
                Upstream::Unix(path) => self.claims.sockets.push(self.claim(path, origin)),
            }
        }
    }
}
