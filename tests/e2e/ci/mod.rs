//! What tfbelay knows of CI systems, and what it tells them.

mod github;
mod limits;
