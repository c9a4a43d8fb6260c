//! Gives the package the hash of the reading code.

mod code_hash;

fn main() -> std::io::Result<()> {
    code_hash::emit()
}
