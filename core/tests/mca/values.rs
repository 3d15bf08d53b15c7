use convoy_core::mca::{Parameter, Registry, Verbosity};

use crate::{Address, Mode, SM, Settings, noise, with};

#[test]
fn sizes_take_hex_units_and_fractions() {
    let size = |text| with("btl_sm_eager_limit", text).ok().map(|settings| settings.eager_limit);
    for (text, expected) in [
        ("0", 0),
        (" +12 ", 12),
        ("0X1b", 27),
        ("0x10k", 16 << 10),
        ("64K", 64 << 10),
        ("1.5m", 3 << 19),
        ("0.1k", 102),
        ("2 GiB", 2 << 30),
        ("18446744073709551615", usize::MAX),
    ] {
        assert_eq!(size(text), Some(expected), "{text}");
    }
    for text in ["", "banana", "k", ".", "0x", "1.5", "-1", "1kk", "1 2", "18446744073709551616"] {
        assert_eq!(size(text), None, "{text}");
    }
}

#[test]
fn any_size_reads_back_in_any_notation() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        let number = random.usize(..1 << 30);
        let (unit, shift) = random.choice([("", 0), ("k", 10), ("M", 20), ("g", 30)]).unwrap();
        for text in [format!("{number}{unit}"), format!("{number:#X}{unit}")] {
            assert_eq!(with("btl_sm_eager_limit", &text).unwrap().eager_limit, number << shift);
        }
    }
}

#[test]
fn words_are_read_in_any_case() {
    for (words, expected) in [("TRUE t Enabled yes Y On 1 -3", true), ("False F no oFF 0", false)] {
        for word in words.split(' ') {
            assert_eq!(with("pml_spin", word).unwrap().spin, expected, "{word}");
        }
    }
    for text in ["6", "IN-ORDER_binary", "in_order_binary"] {
        assert_eq!(with("btl_sm_mode", text).unwrap().mode, Mode::InOrder);
    }
    assert_eq!(with("btl_base_verbose", "Component").unwrap().verbose, Verbosity(10));
    assert_eq!(with("btl_base_verbose", "33").unwrap().verbose, Verbosity(33));
}

#[test]
fn a_list_holds_a_type_of_another_crate() {
    let addresses = with("btl_sm_addresses", "10.0.0.1 , 10.0.0.2,").unwrap().addresses;
    assert_eq!(addresses, [1, 2].map(|host| Address([10, 0, 0, host].into())));
}

#[test]
fn a_bad_value_is_told_what_would_do() {
    let long = "x".repeat(Parameter::MAX_TEXT + 1);
    for (name, text, wanted) in [
        ("btl_sm_priority", "101", "an integer from -100 to 100"),
        ("btl_sm_port", "64k", "an integer from 0 to 65535"),
        ("btl_sm_mode", "2", "one of ring (1), in-order_binary (6)"),
        ("pml_spin", "maybe", "true or false"),
        ("btl_sm_addresses", "10.0.0.1,eth", "an IPv4 address, in place of \"eth\""),
        ("btl_sm_rules", "~/rules", "a path without ~/"),
        ("btl", "self,^tcp", "component names"),
        ("btl_sm_label", &long, "at most 2047 bytes"),
    ] {
        let message = with(name, text).unwrap_err().to_string();
        let start = format!(
            "bad value \"{text:.200}\" for {name}, from --mca on the command line: expected {wanted}"
        );
        assert!(message.starts_with(&start), "{message}");
    }
}

#[test]
fn what_is_accepted_shows_as_text_that_means_the_same() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..3000 {
        let text = noise(&mut random);
        for (index, declared) in Settings::DECLARED.iter().enumerate() {
            let value = |text| {
                let registry = Registry::with_values(&[SM], [(declared.name, text)]).ok()?;
                Some(registry.parameter(index)?.value)
            };
            if let Some(first) = value(&text) {
                let shown = declared.kind.show(&first);
                assert_eq!(value(&shown), Some(first), "{text:?} for {}", declared.name);
            }
        }
    }
}
