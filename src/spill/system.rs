//! How much memory this process may use, and has used.

use std::fs::read_to_string;
use std::path::Path;

/// For a system that does not say how much memory it has.
const ASSUMED_BYTES: u64 = 4 << 30;

/// 80% of the machine's memory, or of the lowest limit of the process's control groups.
pub fn default_limit() -> usize {
    let machine =
        read_to_string("/proc/meminfo").ok().and_then(|text| bytes_after("MemTotal:", &text)).unwrap_or(ASSUMED_BYTES);
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let least = group_limit(&groups, Path::new("/sys/fs/cgroup")).map_or(machine, |group| group.min(machine));
    usize::try_from(least / 5 * 4).unwrap_or(usize::MAX)
}

/// The most memory that this process has had so far, if the system says.
pub fn peak_resident_bytes() -> Option<u64> {
    bytes_after("VmHWM:", &read_to_string("/proc/self/status").ok()?)
}

/// Reads a line such as `MemTotal:  8041236 kB`.
fn bytes_after(key: &str, text: &str) -> Option<u64> {
    let total = text.lines().find_map(|line| line.strip_prefix(key))?;
    Some(total.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

/// The lowest memory limit of these control groups. A line of `groups` is `ID:CONTROLLERS:PATH`, with no controllers for
/// version 2. A group's parents limit it too, and in a container only the last few of them are mounted.
pub(super) fn group_limit(groups: &str, mounted_at: &Path) -> Option<u64> {
    groups.lines().filter_map(|line| limit_of_line(line, mounted_at)).min()
}

fn limit_of_line(line: &str, mounted_at: &Path) -> Option<u64> {
    let (_id, rest) = line.split_once(':')?;
    let (controllers, path) = rest.split_once(':')?;
    let (root, file) = if controllers.is_empty() {
        (mounted_at.to_owned(), "memory.max")
    } else if controllers.split(',').any(|name| name == "memory") {
        (mounted_at.join("memory"), "memory.limit_in_bytes")
    } else {
        return None;
    };
    let read_limit = |group: &Path| read_to_string(root.join(group).join(file)).ok()?.trim().parse().ok();
    Path::new(path.trim_start_matches('/')).ancestors().filter_map(read_limit).min()
}
