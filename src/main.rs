//! The `syncer` binary.

fn main() -> std::process::ExitCode {
    workspace_syncer::main()
}
