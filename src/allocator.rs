//! The program's allocators, and how soon they give memory back.

#[cfg(target_arch = "x86_64")]
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// Left alone, jemalloc keeps freed pages for 10 s, which adds a third to the memory of a busy node.
// SAFETY: jemalloc reads this symbol as a pointer to a C string, which it is.
#[cfg(target_arch = "x86_64")]
#[used]
#[unsafe(export_name = "_rjem_malloc_conf")]
static JEMALLOC_OPTIONS: &[u8; 19] = b"dirty_decay_ms:500\0";

/// Left alone, glibc learns to keep freed blocks of up to 32 MiB, so that large replies hold on to hundreds of MiB.
/// SQLite uses it even where the rest of the program does not.
pub fn return_large_blocks_when_freed() {
    // SAFETY: both calls take plain numbers, and no other thread has started yet.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
    }
}
