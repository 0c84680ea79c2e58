//! The operating system, behind one thin layer. The only place for `unsafe`.

pub mod child;
pub mod clock;
pub mod debug;
pub mod files;
pub mod flag;
pub mod host;
pub mod locks;
pub mod pipes;
pub mod process;
pub mod process_table;
pub mod say;
pub mod signals;
pub mod terminal;
pub mod watch;
