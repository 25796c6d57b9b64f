//! Nothing that a sandbox writes runs on the host, and ordinary work goes on all the same.

mod ordinary;
mod own_files;
mod plants;
mod watch;
