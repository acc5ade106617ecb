//! OxPHP's PHP API: its functions, the request object, async tasks and shared objects.

mod async_tasks;
mod reference;
mod request_object;
mod shared_state;
