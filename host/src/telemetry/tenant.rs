//! Where one tenant's instance statistics, spans, profiles and core dumps are collected.

use super::profiles::TenantProfiles;
use super::traces::TenantSpans;
use super::{CoreDumps, InstanceRegistry};
use crate::wit::process::Instruments;
use std::sync::Arc;

pub struct TenantTelemetry {
    pub instances: Arc<InstanceRegistry>,
    /// `None` unless spans are sent to a collector.
    pub spans: Option<Arc<TenantSpans>>,
    /// `None` unless the profiler is on.
    pub profiles: Option<Arc<TenantProfiles>>,
    pub core_dumps: Option<Arc<CoreDumps>>,
}

impl TenantTelemetry {
    /// Which of PHP's hooks for tracing and profiling are to be installed.
    pub fn instruments(&self) -> Instruments {
        let apm = self.spans.as_ref().map(|spans| spans.settings()).filter(|settings| settings.otel_apm_enabled);
        Instruments {
            has_apm: apm.is_some(),
            traces_parameters: apm.is_some_and(|settings| settings.otel_apm_db_capture_params_enabled),
            has_profiler: self.profiles.is_some(),
            profiles_built_ins: self.profiles.as_ref().is_some_and(|own| own.profile_store.settings.profiler_internal),
        }
    }
}
