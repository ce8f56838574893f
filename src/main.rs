/// Morsels are allocated and freed at a rate that the system's allocator serves with page faults.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    trq::main()
}
