//! Gives the command the hash of the reading code.

#[path = "../python/code_hash.rs"]
mod code_hash;

fn main() -> std::io::Result<()> {
    code_hash::emit()
}
