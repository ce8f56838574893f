//! Lets tests kill a run at each step of a commit or a recovery. Release builds have none of it.

#[cfg(debug_assertions)]
const VARIABLE: &str = "TRQ_CRASH_AT";

/// Marks a moment between two durable steps. With `TRQ_CRASH_AT=N`, a debug build dies at the Nth that it reaches.
pub fn point(step: &str) {
    #[cfg(debug_assertions)]
    {
        use std::sync::LazyLock;
        use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

        static CHOSEN: LazyLock<Option<u64>> = LazyLock::new(|| std::env::var(VARIABLE).ok()?.parse().ok());
        static REACHED: AtomicU64 = AtomicU64::new(0);
        if let Some(chosen) = *CHOSEN
            && REACHED.fetch_add(1, Relaxed) + 1 == chosen
        {
            eprintln!("crashing at: {step}");
            let _ = signal_hook::low_level::raise(signal_hook::consts::SIGKILL);
        }
    }
    let _ = step;
}

/// Keeps a command that replaces this process from dying at the same step.
pub fn disarm(command: &mut std::process::Command) -> &mut std::process::Command {
    #[cfg(debug_assertions)]
    command.env_remove(VARIABLE);
    command
}
