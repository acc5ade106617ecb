//! What an operator meets: the manifest, the state folder and certificates from an authority.

mod acme;
mod authority;
mod settings;
mod state;
