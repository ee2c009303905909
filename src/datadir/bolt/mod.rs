//! The part of bbolt that a restore needs: a reader that trusts nothing in the
//! file, and an editor that appends pages or writes the file anew.

mod editor;
mod page;
mod reader;
mod rewrite;
mod sparse;
mod tree;

pub use editor::Editor;
pub(super) use page::Meta;
pub use reader::{Bucket, Reader};
pub(super) use sparse::{Leaf, SparseCopy};
pub use tree::TreeBuilder;

#[cfg(test)]
mod tests;
