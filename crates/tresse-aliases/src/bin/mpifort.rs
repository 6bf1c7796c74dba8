fn main() -> std::process::ExitCode {
    tresse_aliases::become_tresse(env!("CARGO_BIN_NAME"))
}
