//! The `kraal` program: the host of `host/`, with the guest of `guest/` in it.

#[expect(unsafe_code, reason = "the guest is machine code")]
fn main() -> std::process::ExitCode {
    let guest = kraal::EmbeddedGuest {
        code: kraal_guest::code(),
        blank_image: kraal_guest::blank_image(),
        constant_bytes: kraal_guest::CONSTANT_BYTES,
        build: kraal_guest::BUILD,
        modules: kraal_guest::modules(),
        component_bytes: kraal_guest::COMPONENT_BYTES,
        versions: kraal_guest::VERSIONS,
    };
    // SAFETY: both crates have the workspace's one Wasmtime, whose version is pinned.
    unsafe { guest.install() };
    kraal::main()
}
