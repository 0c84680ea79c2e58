fn main() -> std::process::ExitCode {
    tfbelay::main().into()
}
