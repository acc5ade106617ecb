fn main() -> std::process::ExitCode {
    kraal::main()
}
