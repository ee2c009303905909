//! What the process takes from its system: file descriptors and memory.

use std::time::Duration;

use rustix::process::{Resource, getrlimit, setrlimit};

const TRIM_INTERVAL: Duration = Duration::from_secs(10);

/// To be called before any thread starts.
pub fn prepare() {
    // Container runtimes may set a soft limit of 1,024, which Go programs raise unasked.
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    if let Err(error) = setrlimit(Resource::Nofile, files) {
        tracing::debug!("the limit on open files stays as it is: {error}");
    }
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes two numbers, and no other thread is allocating.
    unsafe {
        // Unless it is set, glibc raises it to the largest page of metrics, and then keeps those.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
        // Each thread's own arena would keep holes of its own.
        libc::mallopt(libc::M_ARENA_MAX, 2);
    }
}

/// glibc would keep whatever the busiest moment took, as holes in its heap.
pub async fn give_back_memory() {
    loop {
        tokio::time::sleep(TRIM_INTERVAL).await;
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        // SAFETY: it releases only pages that are free, under the allocator's own locks.
        unsafe {
            libc::malloc_trim(0);
        }
    }
}
