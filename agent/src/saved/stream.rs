//! Writes captures while the recording goes on.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Result;

use super::container::{Kind, Writer};
use super::encode::Encoder;
use crate::locks::locked;
use crate::naming::{Follower, News};
use crate::output::{OutputFile, Shown};
use crate::profile::Profile;

/// The naming thread has one copy, and whoever finishes the files another.
#[derive(Clone)]
pub struct Stream(Arc<Mutex<Files>>);

struct Files {
    encoder: Encoder,
    writers: Vec<Writer>,
}

impl Stream {
    pub fn new(files: Vec<OutputFile>, title: String) -> Self {
        Self(Arc::new(Mutex::new(Files {
            encoder: Encoder::new(title),
            writers: files.into_iter().map(Writer::new).collect(),
        })))
    }

    /// Call after the last news.
    pub fn finish(self, shown: Shown<'_>) -> Vec<Result<PathBuf>> {
        let mut files = self.lock();
        (files.encoder).summary(shown.profile, shown.about.duration, shown.stats);
        files.append(shown.profile);
        files.writers.drain(..).map(Writer::finish).collect()
    }

    fn lock(&self) -> MutexGuard<'_, Files> {
        locked(&self.0)
    }
}

impl Files {
    fn append(&mut self, profile: &Profile) {
        let block = self.encoder.take(profile);
        for writer in &mut self.writers {
            writer.append(Kind::Profile, &block);
        }
    }
}

impl Follower for Stream {
    fn follow(&mut self, profile: &Profile, news: News) {
        let mut files = self.lock();
        // In one block, so that no cut leaves both a draft and what replaces it.
        for (draft, samples) in news.drafts.iter().chain([&(0, news.samples)]) {
            files.encoder.samples(profile, *draft, samples);
        }
        files.encoder.settled(news.settled);
        if let Some(progress) = news.progress {
            (files.encoder).summary(profile, progress.duration, &progress.stats);
        }
        files.append(profile);
    }
}
