//! The temporary files that PHP removes by itself, unless its instance dies first.

/// Those of one instance. To drop this removes them.
#[derive(Default)]
pub struct TemporaryFiles {}
