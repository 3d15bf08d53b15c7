use std::fs;

use convoy_core::Result;
use convoy_core::mca::{MAX_FILE_SIZE, Sources};

use crate::{SM, Settings, noise};

fn read(contents: impl AsRef<[u8]>) -> Result<Sources> {
    let file = tempfile::Builder::new().suffix("-p.conf").tempfile().unwrap();
    fs::write(&file, contents).unwrap();
    Sources::read([("CONVOY_MCA_mca_base_param_files", file.path())], None, None)
}

fn settings(contents: impl AsRef<[u8]>) -> Result<Settings> {
    Ok(Settings::read(&read(contents)?.into_registry(&[SM])?))
}

#[test]
fn values_keep_what_only_looks_like_a_comment() {
    for (written, meant) in [
        ("/a//b/*.c#d", "/a//b/*.c#d"),
        ("ssh -p 22  # the port", "ssh -p 22"),
        ("\" a # b \" // why", " a # b "),
        ("'say \"x\"'", "say \"x\""),
        ("a=b's", "a=b's"),
        ("", ""),
        ("# nothing", ""),
    ] {
        assert_eq!(settings(format!("btl_sm_label = {written}")).unwrap().label, meant);
    }
    assert_eq!(settings(b"# caf\xe9\nbtl_sm_port=1").unwrap().port, 1);
}

#[test]
fn a_line_may_hold_options() {
    let text = "--mca btl_sm_port 7 -x A=1 -mca btl_sm_priority -3\n-x B -x C='x y' -x D= # -x E";
    let exports = read(text).unwrap().exports().to_vec();
    let exports: Vec<_> = exports.iter().map(|x| (&*x.name, x.value.as_deref())).collect();
    assert_eq!(exports, [("A", Some("1")), ("B", None), ("C", Some("x y")), ("D", Some(""))]);
    let settings = settings(text).unwrap();
    assert_eq!((settings.port, settings.priority), (7, -3));
}

#[test]
fn a_malformed_file_is_refused_with_line_and_cause() {
    for (line, cause) in [
        (&b"btl self"[..], "expected = after btl, found `self`"),
        (b"= 1", "expected `name = value`"),
        (b"btl = \"self", "the closing \" is missing"),
        (b"btl = 'self' tcp", "found `tcp` after the value of btl"),
        (b"/* btl = self", "this /* comment has no closing */"),
        (b"--mca btl", "--mca btl needs a value"),
        (b"--mca btl=self", "expected a blank after btl"),
        (b"-x", "expected NAME or NAME=value, found the end of the line"),
        (b"-np 4", "-np cannot be used in a file"),
        (b"b\0t\0l\0", "found a NUL byte"),
        (b"btl = \xff", "the value is not UTF-8"),
        (b"btl_sm_port = banana", "expected an integer"),
    ] {
        let contents = [b"/* one\r\ntwo */\r\n", line, b"\r\nbtl_sm_label = x\r\n"].concat();
        let message = settings(contents).unwrap_err().to_string();
        assert!(message.contains(&format!("-p.conf:3: {cause}")), "{message}");
    }
}

#[test]
fn size_is_limited() {
    assert!(read(vec![b'\n'; MAX_FILE_SIZE]).is_ok());
    let message = read(vec![b'\n'; MAX_FILE_SIZE + 1]).unwrap_err().to_string();
    assert!(message.ends_with("longer than 1048576 bytes"), "{message}");
}

#[test]
fn decoration_changes_no_value() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..300 {
        let port = random.u16(..);
        let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
        let mut text = pick(&["", "\u{feff}"]).to_owned();
        for (name, value) in
            [("btl_sm_label", "old"), ("btl_sm_port", &port.to_string()), ("btl_sm_label", "a/b")]
        {
            let (before, between) = match pick(&["=", "\t= ", " /* c */ = ", "--mca"]) {
                "--mca" => ("--mca ", " "),
                equals => (pick(&["", "  "]), equals),
            };
            let quote = pick(&["", "'", "\""]);
            text += pick(&["", "\n", " \r\n", "# it's = 1\n", "/* a = \"\n */"]);
            text += &format!("{before}{name}{between}{quote}{value}{quote}");
            text += pick(&["", " ", " # c", "\t// \"", " /* c */", " /* c\n */"]);
            text += pick(&["\n", "\r\n", "\r"]);
        }
        let settings = settings(text.trim_end_matches(pick(&["\n", "?"]))).unwrap();
        assert_eq!((settings.port, &*settings.label), (port, "a/b"), "{text:?}");
    }
}

#[test]
fn noise_is_read_or_refused_with_its_place() {
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..3000 {
        if let Err(error) = settings(noise(&mut random)) {
            assert!(error.to_string().contains("-p.conf:"), "{error}");
        }
    }
}
