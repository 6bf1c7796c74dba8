//! A trace in the formats of other viewers.

mod paje;
mod perfetto;

pub use paje::paje;
pub use perfetto::perfetto;
