//! The limits of `ulimit -v` and `ulimit -d`, which schedulers such as SGE and PBS set. Only Linux tells them.

use std::fs;
use std::sync::LazyLock;

/// What the C library sets aside for each of its heaps. It counts as address space, however little is used.
const HEAP: u64 = 64 << 20;
/// The heaps may take one part in this many of the address space.
const HEAPS_PART: u64 = 16;
/// Threads' stacks, kernels' scratch space and alignment are in no plan, and these limits count them in full.
const UNPLANNED: u64 = 48 << 20;
const UNPLANNED_PER_CORE: u64 = 8 << 20;

/// The limits on the address space and on data.
static LIMITS: LazyLock<[Option<u64>; 2]> = LazyLock::new(|| {
    let limits = fs::read_to_string("/proc/self/limits").unwrap_or_default();
    ["Max address space", "Max data size"].map(|name| number_after(&limits, name))
});

/// The bytes that may still be planned with under the tighter limit, and its name.
pub(super) fn room() -> Option<(u64, &'static str)> {
    let [address_space, data] = Some(*LIMITS).filter(|limits| *limits != [None; 2])?;
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let left = |limit: u64, used: &str, heaps: u64| {
        let left = limit.saturating_sub(number_after(&status, used).unwrap_or(0) << 10);
        left - (heaps + UNPLANNED + UNPLANNED_PER_CORE * super::cores() as u64).min(left / 3)
    };
    let address_space =
        address_space.map(|limit| (left(limit, "VmSize:", limit / HEAPS_PART), "`ulimit -v`"));
    address_space.into_iter().chain(data.map(|limit| (left(limit, "VmData:", 0), "`ulimit -d`"))).min()
}

/// Keeps the C library from filling a limited address space with a heap for each thread. Call it before any starts.
pub fn limit_heaps() {
    let Some(limit) = LIMITS[0] else { return };
    let _heaps = (limit / HEAPS_PART / HEAP).clamp(1, 8 * super::cores() as u64);
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    {
        use std::ffi::c_int;
        const M_ARENA_MAX: c_int = -8;
        unsafe extern "C" {
            safe fn mallopt(parameter: c_int, value: c_int) -> c_int;
        }
        mallopt(M_ARENA_MAX, _heaps as c_int);
    }
}

/// The first word after `name` at the start of a line, if it is a number.
fn number_after(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}
