//! Bytes that are kept in chunks.

use super::*;

on_both_databases!(a_blob_reads_back_whole_until_it_is_discarded);

async fn a_blob_reads_back_whole_until_it_is_discarded(store: Arc<Store>) {
    let (blobs, mut writer) = (store.blobs(), BlobWriter::for_upload(TENANT));
    let chunks = [vec![1; blobs.chunk_bytes(&writer)], vec![2; 10]];
    for chunk in &chunks {
        blobs.append(&mut writer, chunk.clone().into()).await.unwrap();
    }
    assert!(blobs.read_whole(writer.blob()).await.unwrap() == chunks.concat());
    assert_eq!(blobs.stored_bytes(TENANT).await.unwrap(), writer.blob().size);

    blobs.discard(&writer).await.unwrap();
    blobs.erase_released().await.unwrap();
    assert!(blobs.read_whole(writer.blob()).await.is_err());
    assert_eq!(blobs.stored_bytes(TENANT).await.unwrap(), 0);
}
