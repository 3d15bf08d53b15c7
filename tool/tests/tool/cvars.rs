use convoy_core::mca::Scope;
use convoy_tool::{CvarHandle, CvarValue, Datatype, EnumHandle, Error, Tool, copy_string};

use crate::{Algorithm, Settings, started};

fn open(tool: &Tool, name: &str) -> CvarHandle {
    tool.cvar_handle_alloc(tool.cvar_get_index(name).unwrap(), None).unwrap().0
}

#[test]
fn init_is_counted_and_handles_die_with_the_last_finalize() {
    let (tool, _) = started();
    let handle = open(&tool, "coll");
    tool.init();
    tool.finalize().unwrap();
    assert!(tool.cvar_read(handle).is_ok());
    tool.finalize().unwrap();
    assert_eq!(tool.finalize(), Err(Error::NotInitialized));
    assert_eq!(tool.cvar_get_info(-1), Err(Error::NotInitialized));
    assert_eq!(tool.pvar_get_num(), Err(Error::NotInitialized));
    assert_eq!(tool.category_get_num(), Err(Error::NotInitialized));
    tool.init();
    open(&tool, "coll");
    assert_eq!(tool.cvar_read(handle), Err(Error::InvalidHandle));
}

#[test]
fn info_gives_the_declaration() {
    let (tool, _) = started();
    let info = tool.cvar_get_info(0).unwrap();
    assert_eq!((info.name, &*info.help), ("coll_tuned_algorithm", "The barrier's algorithm."));
    assert_eq!((info.level, info.scope), (5, Scope::AllEq));
    let algorithms = info.enumeration.unwrap();
    assert_eq!(tool.enum_get_info(algorithms), Ok(("algorithms", 2)));
    assert_eq!(tool.enum_get_item(algorithms, 1), Ok((6, "tree")));
    assert_eq!(tool.enum_get_item(algorithms, 2), Err(Error::InvalidIndex));

    use Datatype::{Char, Int, Unsigned, UnsignedLongLong};
    let expected =
        [(Int, true), (UnsignedLongLong, false), (Int, true), (Unsigned, false), (Char, false)];
    for (index, expected) in (0..).zip(expected) {
        let info = tool.cvar_get_info(index).unwrap();
        assert_eq!((info.datatype, info.enumeration.is_some()), expected);
        assert_eq!(tool.cvar_get_index(info.name), Ok(index));
    }
    for index in [-1, tool.cvar_get_num().unwrap(), i32::MIN] {
        assert_eq!(tool.cvar_get_info(index), Err(Error::InvalidIndex));
    }
    assert_eq!(tool.cvar_get_index("coll_tuned_segsize"), Ok(1));
    assert_eq!(tool.cvar_get_index("nothing"), Err(Error::InvalidName));
}

#[test]
fn writes_take_effect_or_are_refused() {
    let (tool, registry) = started();
    let write = |name, value| tool.cvar_write(open(&tool, name), &value);
    let big = CvarValue::UnsignedLongLong(1 << 35);
    write("coll_tuned_segment", big.clone()).unwrap();
    write("coll", CvarValue::Text("^Tuned".into())).unwrap();
    assert_eq!(tool.cvar_read(open(&tool, "coll")), Ok(CvarValue::Text("^tuned".into())));
    assert_eq!(write("coll_tuned_fanout", CvarValue::Unsigned(2)), Err(Error::CvarSetNever));
    assert!(matches!(write("coll_tuned_algorithm", CvarValue::Int(2)), Err(Error::Invalid(_))));

    registry.freeze();
    assert_eq!(write("coll_tuned_rules", CvarValue::Int(1)), Err(Error::CvarSetNotNow));
    write("coll_tuned_algorithm", CvarValue::Int(6)).unwrap();
    assert_eq!(tool.cvar_read(open(&tool, "coll_tuned_segment")), Ok(big));
    let Settings { algorithm, segment, rules, fanout, components } = Settings::read(&registry);
    assert_eq!((algorithm, segment, rules, fanout), (Algorithm::Tree, 1 << 35, false, 4));
    assert!(!components.allows("tuned"));
}

#[test]
fn wrong_handles_are_errors() {
    let (tool, _) = started();
    let freed = open(&tool, "coll");
    tool.cvar_handle_free(freed).unwrap();
    for raw in [0, 1, 0x3141_5926, usize::MAX] {
        assert_eq!(tool.cvar_read(CvarHandle(raw)), Err(Error::InvalidHandle));
        assert_eq!(tool.enum_get_info(EnumHandle(raw)), Err(Error::InvalidHandle));
    }
    assert_eq!(tool.cvar_handle_free(freed), Err(Error::InvalidHandle));
}

#[test]
fn strings_are_cut_to_fit_and_terminated() {
    for (room, length, written) in
        [(0, 4, b"......"), (1, 1, b"\0....."), (3, 3, b"ab\0..."), (6, 4, b"abc\0..")]
    {
        let mut buffer = *b"......";
        assert_eq!(copy_string("abc", &mut buffer[..room]), length);
        assert_eq!(&buffer, written);
    }
}
