//! Agreement protocols composed from elements, free of I/O.
