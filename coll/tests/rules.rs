//! Rules files: what reads alike, and what is refused. The simulator tests what they choose.

use convoy_coll::{DESCRIPTORS, components};
use convoy_core::mca::Registry;

const CLASSIC: &str = "1\n2\n1\n4\n2\n0 3 0 0\n8192 5 0 1024\n";
const JSON: &str = r#"{
  "rule_file_version": 3,
  "module": "tuned",
  "collectives": {"allreduce": [{"comm_size_min": 4, "comm_size_max": "inf", "rules": [
    {"msg_size_min": 8192, "msg_size_max": "inf", "alg": "segmented_ring", "seg_size": 1024},
    {"msg_size_min": 0, "msg_size_max": 8191, "alg": 3, "faninout": 0}
  ]}]}
}
"#;

fn open(path: &str) -> Result<u64, String> {
    let values = [("coll", "tuned"), ("coll_tuned_dynamic_rules_filename", path)];
    let opened = components(&Registry::with_values(DESCRIPTORS, values).unwrap());
    opened.map(|all| all[0].fingerprint()).map_err(|error| error.to_string().replace(path, "FILE"))
}

fn fingerprint(content: impl AsRef<[u8]>) -> Result<u64, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, content).unwrap();
    open(file.path().to_str().unwrap())
}

#[test]
fn the_way_that_a_file_is_written_does_not_matter() {
    let wanted = Ok(fingerprint(CLASSIC).unwrap());
    for text in [CLASSIC, JSON] {
        let variants = [
            text.to_owned(),
            text.trim_end().to_owned(),
            text.to_uppercase(),
            format!("\u{feff}{text}"),
            format!("# \"caf\u{e9}\n\n{text}"),
            text.replace('\n', "\r\n"),
            text.replace('\n', "\r"),
            text.replace('\n', " # it's a comment\n\n\t"),
            text.replace('\n', "// another\n"),
            text.replace("1024", "\"1k\""),
            text.replace("tuned", " tuned ").replace(": 3,", ": 3.0,"),
        ];
        for variant in variants {
            assert_eq!(fingerprint(&variant), wanted, "{variant}");
        }
    }
    let second = "Rule-File-Version-2\n1 2 1 4 2\n0 'recursive_doubling' 0 0\n8k 5 0 1024 16\n";
    assert_eq!(fingerprint(second), wanted);
    assert_ne!(fingerprint(CLASSIC.replace("8192", "4096")), wanted);
}

#[test]
fn a_malformed_file_is_refused_with_its_line_and_the_cause() {
    let cases = [
        (String::new(), "FILE:1: the file ends before the number of collectives"),
        (CLASSIC.replace("8192 5", "8192 9"), "FILE:7: expected an algorithm of allreduce"),
        (CLASSIC.replace("8192", "-1"), "FILE:7: expected a message size"),
        (CLASSIC.replace(" 1024", ""), "FILE:7: the file ends before a segment size"),
        (CLASSIC.replace("1\n2\n", "1\n99\n"), "FILE:2: expected a collective's id"),
        (format!("{CLASSIC}7\n"), "FILE:8: expected the end of the file"),
        ("2\n6 1 2 0\n6 1 2 0\n".to_owned(), "FILE:3: barrier appears twice"),
        ("1\0\n".to_owned(), "FILE:1: found a NUL byte"),
        (" ".repeat(5 << 20), "FILE: a rules file may have at most"),
        (JSON.replace("segmented_ring", "rng"), "FILE:5: expected an algorithm of allreduce"),
        (JSON.replace("allreduce", "alreduce"), "FILE:4: expected one of allgather"),
        (JSON.replace("faninout", "fan"), "FILE:6: unknown field `fan`"),
        (JSON.replace("tuned", "han"), "FILE:3: expected tuned as the module"),
        (JSON.replace("\"inf\", \"alg\"", "1, \"alg\""), "FILE:5: expected a maximum"),
        (JSON.replace("1024},", "1024}"), "FILE:6: not valid JSON: expected `,`"),
    ];
    for (text, wanted) in cases {
        let message = fingerprint(&text).unwrap_err();
        assert!(message.contains(wanted), "{message:?} lacks {wanted:?}");
    }
    assert!(open("/no/such/rules").unwrap_err().contains("cannot read the rules file FILE"));
}

#[test]
fn a_damaged_file_is_read_or_refused_by_name() {
    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..400 {
        let mut bytes = [CLASSIC, JSON][round % 2].as_bytes().to_vec();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..bytes.len());
            bytes[at] = if rng.bool() { rng.u8(..) } else { bytes[rng.usize(..bytes.len())] };
        }
        if let Err(message) = fingerprint(bytes) {
            assert!(message.contains("FILE:"), "{message}");
        }
    }
}
