//! The `syncer` binary.

// A pass is mostly small, short-lived allocations, on which the C library's allocator is slow.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // Freed memory goes back after 10 ms. The default of a second would add a burst's garbage to the peak.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 10);
    workspace_syncer::main()
}
