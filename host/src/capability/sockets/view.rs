//! The parts of an instance and of its tenant that sockets and name lookups use.

use super::Firewall;
use crate::capability::tasks::{CanWait, Tasks};
use crate::config;
use crate::descriptor::Descriptors;
use crate::limits::TenantQuotas;
use crate::network::{Network, Resolved};
use crate::telemetry::TenantLog;
use std::sync::Arc;
use wasmtime::component::HasData;

pub struct SocketsView<'a> {
    pub descriptors: &'a mut Descriptors,
    pub resolved: &'a mut Resolved,
    pub tasks: &'a mut Tasks,
    pub network: &'a Arc<Network>,
    pub config: &'a config::Tenant,
    pub quotas: &'a TenantQuotas,
    pub log: &'a TenantLog,
}

pub struct HasSockets;

impl HasData for HasSockets {
    type Data<'a> = SocketsView<'a>;
}

impl CanWait for HasSockets {
    fn tasks<'a>(view: Self::Data<'a>) -> &'a mut Tasks {
        view.tasks
    }
}

impl SocketsView<'_> {
    pub(super) fn firewall(&self) -> Firewall<'_> {
        Firewall { outbound: &self.config.outbound, network: self.network, resolved: self.resolved, log: self.log }
    }
}
