//! Unpacks a part that is a gzip file, so that expressions can read it. What is stored stays as it came.

use std::time::Duration;

use bytes::Bytes;

use crate::domain::job::READABLE_PART_BYTES;
use crate::engine::budget::memory::MemoryPermit;
use crate::engine::run::reading::grow_for;
use crate::outbound::ReplyBody;

/// Far more than the largest part takes. It stops a file that is built to be slow to unpack.
const UNPACK_WITHIN: Duration = Duration::from_secs(30);

/// What is inside the file, or the file itself if it is broken. `None` if that is too large to read.
///
/// `memory` grows by what is unpacked, beyond the `held` bytes that it covers, and may be waited for.
pub async fn unpack(file: Bytes, memory: &mut MemoryPermit, held: usize) -> Option<Bytes> {
    let most = READABLE_PART_BYTES as usize;
    let mut body = ReplyBody::unpacking(file.clone(), UNPACK_WITHIN);
    let mut unpacked = Vec::new();
    loop {
        let piece = match body.next().await {
            Ok(Some(piece)) => piece,
            Ok(None) => return Some(unpacked.into()),
            Err(_) => return Some(file),
        };
        let needed = unpacked.len() + piece.len();
        if needed > most {
            return None;
        }
        if needed > unpacked.capacity() {
            let capacity = (2 * unpacked.capacity()).clamp(needed, most);
            grow_for(&mut body, memory, held + capacity).await;
            unpacked.reserve_exact(capacity - unpacked.len());
        }
        unpacked.extend_from_slice(&piece);
    }
}
