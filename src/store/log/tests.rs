use bytes::Bytes;
use jiff::Timestamp;

use super::*;

const SAMPLE: &[u8] = include_bytes!("../../../testdata/log-segment-v1.seg");

fn entry(first: i64, last: i64, until: i64) -> Entry {
    Entry {
        first,
        last,
        until,
        extension: 0,
    }
}

fn sample() -> Segment {
    let event = |is_delete, key_value: &'static [u8]| Event {
        is_delete,
        key_value: key_value.into(),
    };
    let events = vec![
        event(false, b"\x0a\x01a\x10\x05\x18\x05\x20\x01\x2a\x01v\x30\x09"),
        event(true, b"\x0a\x01b\x18\x05"),
    ];
    Segment {
        timeline: 0xabc,
        revisions: vec![Revision {
            number: 5,
            not_before: 1_798_000_000_000_000,
            not_after: 1_798_000_000_250_000,
            events,
        }],
        leases: vec![Lease {
            id: 9,
            ttl: Some(30),
        }],
    }
}

#[test]
fn the_stored_sample_opens_and_no_damaged_copy_of_it_does() {
    let open = |bytes: &[u8], timeline, name| {
        Segment::from_bytes(Bytes::copy_from_slice(bytes), timeline, &name)
    };
    assert_eq!(open(SAMPLE, 0xabc, entry(5, 5, 0)).unwrap(), sample());
    assert_eq!(sample().to_bytes(), SAMPLE);
    assert!(open(SAMPLE, 0xabd, entry(5, 5, 0)).is_err());
    assert!(open(SAMPLE, 0xabc, entry(5, 6, 0)).is_err());
    for at in 0..SAMPLE.len() {
        let mut altered = SAMPLE.to_vec();
        altered[at] ^= 2;
        let error = open(&altered, 0xabc, entry(5, 5, 0))
            .unwrap_err()
            .to_string();
        assert_eq!(error.contains("format 3"), at == 7, "{error}");
        assert!(open(&SAMPLE[..at], 0xabc, entry(5, 5, 0)).is_err());
    }
}

#[test]
fn names_carry_the_span_and_strangers_are_ignored() {
    let until: Timestamp = "2026-12-25T10:59:59.5Z".parse().unwrap();
    let named = Entry {
        extension: 3,
        ..entry(99, 100, until.as_microsecond())
    };
    let name = "0000000000000000099-0000000000000000100-1798196399500000.seg.zst.age";
    assert_eq!(named.path(), format!("2026-12-25T10/{name}"));
    assert_eq!(Entry::parse("2026-12-25T10", name), Some(named));
    assert_eq!(Entry::parse("2026-12-25T11", name), None);
    for stranger in [
        "99-100-1798196399500000.seg",
        "notes.txt",
        ".abc.etcd-partial",
        "1-2.seg",
        "",
    ] {
        assert_eq!(Entry::parse("2026-12-25T10", stranger), None);
    }
}

#[test]
fn overlaps_and_quiet_spells_join_and_holes_do_not() {
    let entries = vec![
        entry(6, 9, 30),
        entry(2, 7, 20),
        entry(3, 4, 10),
        entry(10, 9, 50),
        entry(11, 12, 60),
        entry(21, 20, 70),
    ];
    assert_eq!(
        runs::join(entries),
        [entry(2, 9, 50), entry(11, 12, 60), entry(21, 20, 70)]
    );
}
