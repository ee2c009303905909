//! Builds a B+tree bottom-up from sorted entries, holding one unfinished node a level.

use super::editor::Editor;
use super::page::{self, ELEMENT, HEADER, Node};
use super::reader::Entry;
use crate::datadir::error::{Error, Result};

/// The elements of an unfinished node.
#[derive(Default)]
struct Level {
    elements: Vec<Element>,
    /// Their keys and values, end to end.
    data: Vec<u8>,
}

struct Element {
    key: usize,
    value: usize,
    /// A leaf element's flags, or a branch element's child.
    tag: u64,
}

impl Level {
    fn push(&mut self, key: &[u8], value: &[u8], tag: u64) {
        self.elements.push(Element {
            key: key.len(),
            value: value.len(),
            tag,
        });
        self.data.extend_from_slice(key);
        self.data.extend_from_slice(value);
    }

    fn size(&self) -> usize {
        HEADER + self.elements.len() * ELEMENT + self.data.len()
    }
}

/// A bucket's new contents, from [`Editor::replace`] or [`Editor::extend`].
pub struct TreeBuilder {
    /// Leaves first. Nodes only ever move up one level, so all leaves are at one depth.
    levels: Vec<Level>,
    last_key: Vec<u8>,
    pub(super) sequence: u64,
}

impl TreeBuilder {
    pub(super) fn new(sequence: u64) -> Self {
        Self {
            levels: vec![Level::default()],
            last_key: Vec::new(),
            sequence,
        }
    }

    /// Reopens the rightmost nodes of a tree. All other nodes stay where they are.
    pub(super) fn resume(spine: &[Node], sequence: u64) -> Self {
        let mut tree = Self::new(sequence);
        for node in spine.iter().rev() {
            if node.is_leaf() {
                for i in 0..node.len() {
                    tree.levels[0].push(node.key(i), node.value(i), node.flags(i).into());
                    node.key(i).clone_into(&mut tree.last_key);
                }
            } else {
                let mut level = Level::default();
                // The last child is the level below, which will be written anew.
                for i in 0..node.len() - 1 {
                    level.push(node.key(i), &[], node.child(i));
                }
                tree.levels.push(level);
            }
        }
        tree
    }

    /// The bytes of the nodes that are still in memory.
    pub fn unwritten(&self) -> u64 {
        self.levels.iter().map(Level::size).sum::<usize>() as u64
    }

    /// Adds an entry whose key is above all that the tree holds.
    pub fn push(&mut self, editor: &mut Editor, key: &[u8], value: &[u8]) -> Result<()> {
        let flags = 0;
        self.push_entry(editor, Entry { key, value, flags })
    }

    pub(super) fn push_entry(&mut self, editor: &mut Editor, entry: Entry) -> Result<()> {
        let Entry { key, value, flags } = entry;
        let fault = |why| Error::Invalid(format!("key \"{}\" {why}", key.escape_ascii()));
        if key <= self.last_key.as_slice() {
            return Err(fault("is out of order"));
        }
        if key.len() > page::MAX_KEY || value.len() as u64 > page::MAX_LEAF / 4 {
            return Err(fault("is too large to store"));
        }
        let leaf = &self.levels[0];
        let room = leaf.size().next_multiple_of(editor.page_size()) - leaf.size();
        if leaf.elements.len() >= 2 && ELEMENT + key.len() + value.len() > room {
            self.write(editor, 0, leaf.elements.len())?;
        }
        self.levels[0].push(key, value, flags.into());
        key.clone_into(&mut self.last_key);
        Ok(())
    }

    /// Writes what is unfinished and returns the root page.
    pub(super) fn finish(mut self, editor: &mut Editor) -> Result<u64> {
        let mut height = 0;
        loop {
            let count = self.levels[height].elements.len();
            if height + 1 == self.levels.len() {
                return Ok(self.encode(editor, height, count)?.1);
            }
            self.write(editor, height, count)?;
            height += 1;
        }
    }

    /// Writes the first `count` elements of a level as a node, and links it from above.
    fn write(&mut self, editor: &mut Editor, height: usize, count: usize) -> Result<()> {
        let (first_key, id) = self.encode(editor, height, count)?;
        if height + 1 == self.levels.len() {
            self.levels.push(Level::default());
        }
        let parent = &mut self.levels[height + 1];
        parent.push(&first_key, &[], id);
        // Two children stay behind: bbolt panics when it rebalances under a branch of one.
        let count = parent.elements.len();
        if count >= 4 && parent.size() > editor.page_size() {
            self.write(editor, height + 1, count - 2)?;
        }
        Ok(())
    }

    fn encode(
        &mut self,
        editor: &mut Editor,
        height: usize,
        count: usize,
    ) -> Result<(Vec<u8>, u64)> {
        let level = &mut self.levels[height];
        let elements = &level.elements[..count];
        let first_key = level.data[..elements.first().map_or(0, |first| first.key)].to_vec();
        let data: usize = elements.iter().map(|e| e.key + e.value).sum();
        let kind = if height == 0 {
            page::LEAF
        } else {
            page::BRANCH
        };
        let count16 = u16::try_from(count)
            .map_err(|_| Error::Damaged("a page has too many elements".into()))?;
        let id = editor.append_node(kind, count16, count * ELEMENT + data, |out| {
            // An element locates its key by the distance from itself.
            let mut distance = count * ELEMENT;
            for element in elements {
                if kind == page::LEAF {
                    for field in [element.tag as usize, distance, element.key, element.value] {
                        out.extend((field as u32).to_le_bytes());
                    }
                } else {
                    out.extend((distance as u32).to_le_bytes());
                    out.extend((element.key as u32).to_le_bytes());
                    out.extend(element.tag.to_le_bytes());
                }
                distance = distance + element.key + element.value - ELEMENT;
            }
            out.extend_from_slice(&level.data[..data]);
        })?;
        level.elements.drain(..count);
        level.data.drain(..data);
        Ok((first_key, id))
    }
}
