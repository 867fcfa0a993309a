//! This database's objects in the storage, and whether the storage and the disks can take more.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use crate::storage::Storage;
use crate::store::{Result, StoreError};

/// A storage, of which this database uses only what is under one name. Several databases may so share a URL.
pub struct Space {
    pub storage: Storage,
    pub root: String,
}

impl Space {
    pub fn new(storage: Storage, id: i64) -> Space {
        Space { storage, root: format!("polld-{id:016x}") }
    }

    /// An object that is always there. By it a node knows that it sees the right storage.
    pub fn marker(&self) -> String {
        format!("{}/marker", self.root)
    }

    pub fn group(&self, blob: i64) -> String {
        format!("{}/{blob:016x}", self.root)
    }

    pub fn name(&self, blob: i64, object: i64) -> String {
        format!("{}/{object:016x}", self.group(blob))
    }

    /// The object's number, if it has a name that [`Space::name`] gives.
    pub fn object_named(&self, name: &str) -> Option<i64> {
        let (blob, object) = name.strip_prefix(&self.root)?.strip_prefix('/')?.split_once('/')?;
        let number = |digits| u64::from_str_radix(digits, 16).ok().map(u64::cast_signed);
        number(blob).zip(number(object)).filter(|(blob, object)| self.name(*blob, *object) == name).map(|both| both.1)
    }

    /// Writes an object and deletes it.
    pub async fn try_writing(&self) -> io::Result<()> {
        let name = self.name(rand::random(), rand::random());
        self.storage.put(&name, Bytes::from_static(b"polld")).await?;
        self.storage.delete(&name).await
    }

    /// An object is lost only if the marker is there. Otherwise it is the whole storage that is away.
    pub async fn read_error(&self, error: io::Error) -> StoreError {
        if error.kind() == io::ErrorKind::NotFound && self.storage.has(&self.marker()).await.unwrap_or(false) {
            return StoreError::rejected(format!("an object is missing from the storage: {error}"));
        }
        unreachable_storage(error)
    }
}

pub fn unreachable_storage(error: io::Error) -> StoreError {
    StoreError::Unavailable(format!("the storage cannot be reached: {error}").into())
}

/// What a job is told. The cause, which names the operator's paths and hosts, is for the log.
const STORAGE_IS_AWAY: &str = "polld's storage is not taking writes";
const DISK_IS_FULL: &str = "polld's disk is nearly full";

pub struct Objects {
    pub space: OnceLock<Space>,
    database_folder: Option<PathBuf>,
    min_free_bytes: u64,
    is_away: AtomicBool,
    is_disk_full: AtomicBool,
}

impl Objects {
    pub fn new(database_folder: Option<PathBuf>, min_free_bytes: u64) -> Objects {
        let (is_away, is_disk_full) = Default::default();
        Objects { space: OnceLock::new(), database_folder, min_free_bytes, is_away, is_disk_full }
    }

    /// For a chunk that is in an object.
    pub fn required_space(&self) -> Result<&Space> {
        let lacking =
            || StoreError::Unavailable("these bytes are in a storage, and this node has no --storage-url".into());
        self.space.get().ok_or_else(lacking)
    }

    /// What was last found to be in a download's way.
    pub fn obstacle(&self, needs_storage: bool) -> Option<&'static str> {
        let is_away = needs_storage && self.is_away.load(Relaxed);
        self.is_disk_full.load(Relaxed).then_some(DISK_IS_FULL).or(is_away.then_some(STORAGE_IS_AWAY))
    }

    /// After one failure, writes fail at once until [`Objects::check_storage`] has found the storage again.
    pub async fn put(&self, name: &str, bytes: Bytes) -> Result<()> {
        if !self.is_away.load(Relaxed) {
            let Err(error) = self.required_space()?.storage.put(name, bytes).await else { return Ok(()) };
            if !self.is_away.swap(true, Relaxed) {
                tracing::error!(%error, "the storage is not taking writes; large downloads wait until it does");
            }
        }
        Err(StoreError::Unavailable(STORAGE_IS_AWAY.into()))
    }

    pub async fn check_storage(&self) {
        let Some(space) = self.space.get().filter(|_| self.is_away.load(Relaxed)) else { return };
        if space.storage.has(&space.marker()).await.unwrap_or(false) && space.try_writing().await.is_ok() {
            self.is_away.store(false, Relaxed);
            tracing::info!("the storage is taking writes again");
        }
    }

    pub async fn check_disks(self: &Arc<Self>) -> Result<()> {
        let objects = self.clone();
        let full = tokio::task::spawn_blocking(move || objects.full_disk()).await.ok().flatten();
        match (self.is_disk_full.swap(full.is_some(), Relaxed), &full) {
            (false, Some((folder, free))) => {
                let (folder, needed) = (folder.display(), self.min_free_bytes);
                tracing::error!(%folder, free, needed, "the disk is nearly full; downloads wait until it has room");
            }
            (true, None) => tracing::info!("the disk has room again"),
            _ => {}
        }
        full.map_or(Ok(()), |_| Err(StoreError::Unavailable(DISK_IS_FULL.into())))
    }

    /// A folder with too little room, and how much it has.
    fn full_disk(&self) -> Option<(PathBuf, u64)> {
        let of_storage = self.space.get().and_then(|space| space.storage.local_folder());
        self.database_folder.as_deref().into_iter().chain(of_storage).find_map(|folder| {
            let free = fs4::available_space(folder).ok().filter(|free| *free < self.min_free_bytes)?;
            Some((folder.into(), free))
        })
    }
}
