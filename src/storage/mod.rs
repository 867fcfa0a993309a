//! The operator's object storage: a folder, or a bucket of S3, Google Cloud Storage or Azure.
//!
//! It is outside the address rule of jobs, and shares no connection with them.

mod bucket;
mod client;
mod folder;
mod objects;

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use object_store::{GetOptions, ObjectStore, ObjectStoreExt};
use url::Url;

pub use self::bucket::open;
use self::folder::FolderStore;
pub use self::objects::Listed;
use self::objects::unless_missing;

/// Objects are written once, and have names such as `a/b/c`. One that is missing gives `ErrorKind::NotFound`.
pub enum Storage {
    Folder(FolderStore),
    Bucket(Arc<dyn ObjectStore>),
}

impl Storage {
    /// `roots` are PEM certificates to trust besides the system's. An error follows the URL's name in a sentence.
    pub fn open(url: &str, roots: Option<&[u8]>) -> Result<Storage, String> {
        match Url::parse(url) {
            Ok(parsed) if parsed.scheme() == "file" => {
                let is_plain = parsed.query().is_none() && parsed.fragment().is_none();
                let path = parsed.to_file_path().ok().filter(|_| is_plain);
                Storage::in_folder(&path.ok_or("must name a folder by its whole path, such as file:///var/lib/polld")?)
            }
            Ok(parsed) if bucket::SCHEMES.contains(&parsed.scheme()) => open(url, roots).map(Storage::Bucket),
            _ => Err("must be file:///FOLDER, s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX".into()),
        }
    }

    pub fn in_folder(path: &Path) -> Result<Storage, String> {
        FolderStore::open(path).map(Storage::Folder).map_err(|error| format!("cannot use {}: {error}", path.display()))
    }

    pub fn local_folder(&self) -> Option<&Path> {
        match self {
            Storage::Folder(folder) => Some(folder.path()),
            Storage::Bucket(_) => None,
        }
    }

    /// The object is durable once this returns.
    pub async fn put(&self, name: &str, bytes: Bytes) -> io::Result<()> {
        match self {
            Storage::Folder(folder) => folder.put(name, bytes).await,
            Storage::Bucket(bucket) => Ok(bucket.put(&name.into(), bytes.into()).await.map(drop)?),
        }
    }

    pub async fn read(&self, name: &str, range: Range<u64>) -> io::Result<BoxStream<'static, io::Result<Bytes>>> {
        match self {
            Storage::Folder(folder) => folder.read(name, range).await,
            Storage::Bucket(bucket) => {
                let found = bucket.get_opts(&name.into(), GetOptions::new().with_range(Some(range))).await?;
                Ok(found.into_stream().err_into().boxed())
            }
        }
    }

    pub async fn has(&self, name: &str) -> io::Result<bool> {
        let found = match self {
            Storage::Folder(folder) => tokio::fs::metadata(folder.path().join(name)).await.map(drop),
            Storage::Bucket(bucket) => bucket.head(&name.into()).await.map(drop).map_err(io::Error::from),
        };
        Ok(unless_missing(found)?.is_some())
    }

    /// It is no error if there is no such object.
    pub async fn delete(&self, name: &str) -> io::Result<()> {
        let deleted = match self {
            Storage::Folder(folder) => folder.delete(name).await,
            Storage::Bucket(bucket) => bucket.delete(&name.into()).await.map_err(io::Error::from),
        };
        unless_missing(deleted).map(drop)
    }

    /// Deletes the objects that are named `group/…`.
    pub async fn delete_group(&self, group: &str) -> io::Result<()> {
        match self {
            Storage::Folder(folder) => {
                unless_missing(tokio::fs::remove_dir_all(folder.path().join(group)).await).map(drop)
            }
            Storage::Bucket(bucket) => {
                let names = bucket.list(Some(&group.into())).map_ok(|object| object.location);
                let mut deletions = bucket.delete_stream(names.boxed());
                while let Some(deleted) = deletions.next().await {
                    unless_missing(deleted.map_err(io::Error::from))?;
                }
                Ok(())
            }
        }
    }

    /// The objects that are named `prefix/…`, in no order.
    pub fn list(&self, prefix: &str) -> BoxStream<'static, io::Result<Listed>> {
        match self {
            Storage::Folder(folder) => folder.list(prefix),
            Storage::Bucket(bucket) => {
                let objects = bucket.list(Some(&prefix.into())).err_into();
                objects
                    .map_ok(|object| Listed { name: object.location.into(), written_at: object.last_modified.into() })
                    .boxed()
            }
        }
    }
}
