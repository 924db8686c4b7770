//! A fault in a cloud's config, with the file that has it.

use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", file.display())]
pub struct ConfigError {
    pub file: PathBuf,
    pub problem: String,
}
