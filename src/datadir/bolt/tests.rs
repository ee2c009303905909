use std::collections::BTreeMap;
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::page::Node;
use super::{Editor, Reader};

type Model = BTreeMap<Vec<u8>, Vec<u8>>;

#[derive(Clone, Copy, Debug)]
enum Edit {
    Extend,
    Replace,
    PutAll,
}

fn contents(reader: &Reader, name: &str) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut cursor = reader
        .cursor(&reader.bucket(name).unwrap().unwrap())
        .unwrap();
    let mut entries = Vec::new();
    while let Some(entry) = cursor.advance().unwrap() {
        entries.push((entry.key.to_vec(), entry.value.to_vec()));
    }
    entries
}

fn apply(path: &Path, name: &str, edit: Edit, batch: &Model) {
    let mut editor = Editor::open(path).unwrap();
    let tree = match edit {
        Edit::Extend => Some(editor.extend(name).unwrap()),
        Edit::Replace => Some(editor.replace(name).unwrap()),
        Edit::PutAll => None,
    };
    if let Some(mut tree) = tree {
        for (key, value) in batch {
            tree.push(&mut editor, key, value).unwrap();
        }
        editor.install(name, tree).unwrap();
    } else {
        editor.put_all(name, batch).unwrap();
    }
    editor.commit().unwrap();
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn edits_read_back_like_a_map(
        page_size in prop::sample::select(vec![1024usize, 4096, 65536]),
        key_length in prop::sample::select(vec![4usize, 17, 300]),
        steps in prop::collection::vec((
            prop::sample::select(vec!["a", "b"]),
            prop::sample::select(vec![Edit::Extend, Edit::Extend, Edit::Replace, Edit::PutAll]),
            prop_oneof![0..3u32, 0..300u32],
            any::<u64>(),
        ), 1..8),
    ) {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("db");
        Editor::create(&path, page_size).unwrap();
        let mut models: BTreeMap<&str, Model> = BTreeMap::new();
        let mut highest = 0u32;
        for (name, edit, count, seed) in steps {
            let mut rng = fastrand::Rng::with_seed(seed);
            let batch: Model = (0..count).map(|_| {
                highest += 1;
                let number = if matches!(edit, Edit::Extend) { highest } else { rng.u32(..=highest) };
                let mut key = number.to_be_bytes().to_vec();
                key.resize(key_length, b'k');
                let length = if rng.u8(..10) == 0 { rng.usize(..10_000) } else { rng.usize(..200) };
                (key, vec![rng.u8(..); length])
            }).collect();
            apply(&path, name, edit, &batch);
            let model = models.entry(name).or_default();
            if matches!(edit, Edit::Replace) {
                model.clear();
            }
            model.extend(batch);

            let reader = Reader::open(&path).unwrap();
            reader.verify().unwrap();
            for (name, model) in &models {
                let bucket = reader.bucket(name).unwrap().unwrap();
                prop_assert_eq!(contents(&reader, name), Vec::from_iter(model.clone()));
                prop_assert_eq!(reader.last_key(&bucket).unwrap(), model.keys().last().cloned());
                prop_assert_eq!(reader.get(&bucket, b"absent").unwrap(), None);
                for (key, value) in model.iter().step_by(17) {
                    prop_assert_eq!(&reader.get(&bucket, key).unwrap().unwrap(), value);
                }
                // Only the last node of a level can be short, and each was last once.
                let lone_child = |node: &Node| !node.is_leaf() && node.len() < 2;
                prop_assert!(!reader.spine(&bucket).unwrap().iter().any(lone_child));
            }
        }
    }
}

#[test]
fn an_edit_that_is_not_committed_changes_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("db");
    Editor::create(&path, 4096).unwrap();
    let before = Model::from([(b"m".to_vec(), b"1".to_vec())]);
    apply(&path, "a", Edit::Replace, &before);

    let mut editor = Editor::open(&path).unwrap();
    let mut tree = editor.extend("a").unwrap();
    let refusal = tree.push(&mut editor, b"m", b"").unwrap_err();
    assert!(refusal.to_string().contains("out of order"), "{refusal}");
    tree.push(&mut editor, b"n", &vec![0; 2 << 20]).unwrap();
    editor.install("a", tree).unwrap();
    drop(editor);
    assert_eq!(
        contents(&Reader::open(&path).unwrap(), "a"),
        Vec::from_iter(before)
    );
}
