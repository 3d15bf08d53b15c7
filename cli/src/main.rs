fn main() -> std::process::ExitCode {
    convoy_cli::main().into()
}
