//! The quota that a request holds while it is in flight, queued or running.

use super::refusal::OVERLOADED;
use crate::context::TenantContext;
use crate::limits::quota::{Permit, Quota};
use hyper::StatusCode;
use std::sync::Arc;

/// A permit for the request itself, and one for the native stack that it will run on.
pub type RequestPermits = [Permit; 2];

/// Counts one request against `requests`, or logs the limit that it has run into.
pub fn admit(context: &TenantContext, requests: &Arc<Quota>) -> Result<RequestPermits, StatusCode> {
    let request = requests.take_for(1, &context.log, "a request").ok_or(OVERLOADED)?;
    let stack = context.quotas.stacks.take_for(1, &context.log, "a native stack").ok_or(OVERLOADED)?;
    Ok([request, stack])
}
