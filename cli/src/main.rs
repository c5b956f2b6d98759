//! The `chelate` command, with the protocols that ship.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    chelate_cli::run(&chelate::Registry::default())
}
