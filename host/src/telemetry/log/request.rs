//! The ID of the request that the current task is working on, so that any log line can name it.

use std::cell::RefCell;

tokio::task_local! {
    static ID: RefCell<String>;
}

/// Runs `work` in a scope in which [`enter_request`] has an effect. The scope starts with no request.
pub fn with_request_scope<F: Future>(work: F) -> impl Future<Output = F::Output> {
    ID.scope(RefCell::default(), work)
}

/// Sets or clears the current request.
pub fn enter_request(id: Option<&str>) {
    let _ = ID.try_with(|current| id.unwrap_or_default().clone_into(&mut current.borrow_mut()));
}

/// Runs synchronous `work` with `id` as the current request.
pub fn in_request<R>(id: &str, work: impl FnOnce() -> R) -> R {
    ID.sync_scope(id.to_owned().into(), work)
}

pub fn request_id() -> Option<String> {
    ID.try_with(|id| id.borrow().clone()).ok().filter(|id| !id.is_empty())
}
