use convoy_core::mca::Component;
use convoy_tool::Error;

use crate::started;

#[test]
fn a_framework_holds_its_components() {
    let (tool, _) = started();
    let named = |name| tool.category_get_info(tool.category_get_index(name).unwrap()).unwrap();
    assert_eq!(tool.category_get_num(), Ok(3));
    assert_eq!((named("coll").help, named("coll").categories), ("Collectives.", vec![1]));
    assert_eq!(named("coll_tuned").cvars, [0, 1, 2, 3, 4]);
    assert_eq!(named("pml").pvars, Vec::from_iter(0..tool.pvar_get_num().unwrap()));
    assert_eq!(tool.category_get_index("tuned"), Err(Error::InvalidName));
    for index in [-1, 3] {
        assert_eq!(tool.category_get_info(index), Err(Error::InvalidIndex));
    }
}

#[test]
fn a_late_component_moves_no_index() {
    let (tool, registry) = started();
    let stamp = tool.category_changed().unwrap();
    registry.add(Component::new("coll", "late", "Late.")).unwrap();
    assert!(tool.category_changed().unwrap() > stamp);
    assert_eq!(tool.category_get_index("pml"), Ok(2));
    assert_eq!(tool.category_get_info(0).unwrap().categories, [1, 3]);
}
