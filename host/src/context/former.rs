//! Former names, until their callers have switched.

#![allow(dead_code, reason = "callers are switching")]

use super::{ServerResources, TenantContext};
use crate::exchange::{Exchange, Reply, Request};
use crate::filesystem::{Namespace, Spool};
use crate::limits::quota::{Permit, Reading};
use crate::sources::{Freshness, Sources};
use crate::wit::process::Instruments;
use std::sync::Arc;

impl Spool {
    pub fn for_request(context: &TenantContext) -> Option<Self> {
        context.body_storage().spool_for_request()
    }
    pub fn could_take(length: u64, context: &TenantContext) -> bool {
        context.body_storage().could_spool(length)
    }
    pub fn append(&self, data: &[u8], context: &TenantContext) -> Option<std::ops::Range<u64>> {
        self.write(data, context.body_storage())
    }
}
impl Exchange {
    pub fn new(
        request: Request,
        context: &TenantContext,
        admission: [Permit; 2],
    ) -> (Self, tokio::sync::oneshot::Receiver<Reply>) {
        Self::open(request, &context.quotas, admission)
    }
}
impl Sources {
    pub fn freshness(&self, files: &Namespace, context: &TenantContext) -> Freshness {
        self.compare_with(files, &context.capabilities.rewrites)
    }
    pub fn watch(&self, context: &TenantContext) {
        self.count_rewrites_in(&context.capabilities.rewrites);
    }
}
impl TenantContext {
    pub fn instruments(&self) -> Instruments {
        self.telemetry.instruments()
    }
}
impl ServerResources {
    pub fn readings(&self) -> [(&'static str, Reading); 4] {
        self.quotas.readings()
    }
    pub fn charge_for_tenant(&self) -> Option<Permit> {
        self.quotas.charge_for_tenant()
    }
    pub fn is_mostly_used(&self) -> bool {
        self.quotas.is_mostly_used()
    }
    pub fn is_nearly_full(&self) -> bool {
        self.quotas.is_nearly_full()
    }
}

impl crate::runtime::Instance {
    pub async fn new(
        launcher: &crate::runtime::Launcher,
        image: &Arc<crate::runtime::Image>,
        context: Arc<TenantContext>,
        files: Arc<Namespace>,
        role: crate::capability::process::Role,
    ) -> Result<Self, crate::runtime::Failure> {
        launcher.instantiate(image, context, files, role).await
    }
}
