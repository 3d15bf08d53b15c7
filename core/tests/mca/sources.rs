use std::fs;
use std::path::PathBuf;

use convoy_core::encryption;
use convoy_core::mca::{
    COMMAND_LINE_VARIABLE, Registry, Sources, TUNE_VARIABLE, WriteError, encode_command_line,
    encode_tune_files,
};
use tempfile::TempDir;

use crate::{SM, Settings, noise};

/// A directory that is both the home and the install prefix, and an environment.
struct Setup {
    root: TempDir,
    environment: Vec<(&'static str, String)>,
}

impl Setup {
    fn new() -> Self {
        Self { root: TempDir::new().unwrap(), environment: Vec::new() }
    }

    /// Writes a file that sets the label to the file's name.
    fn file(&self, name: &str) -> PathBuf {
        let path = self.root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, format!("\nbtl_sm_label = {name}")).unwrap();
        path
    }

    fn set(&mut self, variable: &'static str, value: &str) {
        self.environment.insert(0, (variable, value.to_owned()));
    }

    fn load(&self) -> Registry {
        let root = Some(self.root.path());
        Sources::read(self.environment.clone(), root, root).unwrap().into_registry(&[SM]).unwrap()
    }

    #[track_caller]
    fn expect(&self, label: &str, origin: &str) {
        let registry = self.load();
        assert_eq!(Settings::read(&registry).label, label);
        let entry = registry.parameter(registry.index_of("btl_sm_label").unwrap()).unwrap();
        assert!(entry.origin.to_string().ends_with(origin), "{}", entry.origin);
    }
}

#[test]
fn each_source_beats_all_before_it() {
    let mut setup = Setup::new();
    setup.expect("none", "default");
    for name in
        ["etc/convoy-mca-params.conf", ".openmpi/mca-params.conf", ".convoy/mca-params.conf"]
    {
        setup.file(name);
        setup.expect(name, &format!("{name}:2"));
    }
    let tune = [setup.file("first"), setup.file("second")];
    setup.set(TUNE_VARIABLE, &encode_tune_files(&tune).unwrap());
    fs::remove_file(&tune[0]).unwrap();
    setup.expect("first", "first:2");
    for variable in ["OMPI_MCA_btl_sm_label", "CONVOY_MCA_btl_sm_label"] {
        setup.set(variable, variable);
        setup.expect(variable, variable);
    }
    let options = [("btl_sm_label", "early"), ("btl_sm_label", "late")];
    setup.set(COMMAND_LINE_VARIABLE, &encode_command_line(&options).unwrap());
    setup.expect("late", "command line");
    setup.file("etc/convoy-mca-params-override.conf");
    setup.expect("etc/convoy-mca-params-override.conf", "override.conf:2");
    assert!(matches!(setup.load().write("btl_sm_label", "x"), Err(WriteError::Never)));
}

#[test]
fn named_files_replace_the_usual_ones() {
    let mut setup = Setup::new();
    for name in [".convoy/mca-params.conf", "left", "right"] {
        setup.file(name);
    }
    setup.set("OMPI_MCA_mca_base_param_files", "~/missing, ~/left,~/right");
    setup.expect("left", "left:2");
    assert!(
        matches!(&setup.load().warnings()[..], [only] if only.contains("missing, in mca_base"))
    );
    setup.file("etc/convoy-mca-params-override.conf");
    setup.set("CONVOY_MCA_mca_base_param_files", "None");
    setup.expect("none", "default");
}

#[test]
fn no_user_escapes_a_site_that_requires_encryption() {
    let mut setup = Setup::new();
    fs::write(setup.file("etc/convoy-mca-params-override.conf"), "mpi_encrypt = true").unwrap();
    fs::write(setup.file(".convoy/mca-params.conf"), "mpi_encrypt = false").unwrap();
    setup.set("CONVOY_MCA_mpi_encrypt", "false");
    for files in ["", "none", "~/.convoy/mca-params.conf"] {
        let options = [("mpi_encrypt", "false"), ("mca_base_param_files", files)];
        let options = (COMMAND_LINE_VARIABLE, encode_command_line(&options).unwrap());
        let (environment, root) = (setup.environment.iter().cloned(), Some(setup.root.path()));
        let sources = Sources::read(environment.chain([options]), root, root).unwrap();
        let registry = sources.into_registry(&[encryption::COMPONENT]).unwrap();
        assert!(encryption::Settings::read(&registry).encrypt, "{files}");
        assert!(matches!(registry.write("mpi_encrypt", "false"), Err(WriteError::Never)));
    }
}

#[test]
fn a_path_may_start_at_home() {
    let mut setup = Setup::new();
    assert_eq!(Settings::read(&setup.load()).rules, None);
    setup.set("OMPI_MCA_btl_sm_rules", "~/a,b~/c");
    assert_eq!(Settings::read(&setup.load()).rules, Some(setup.root.path().join("a,b~/c")));
}

#[test]
fn any_text_survives_the_trip_from_the_launcher() {
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..1000 {
        let (other, label) = (noise(&mut random), noise(&mut random));
        let encoded = encode_command_line(&[("other", &other), ("btl_sm_label", &label)]).unwrap();
        let read = |text| Sources::read([(COMMAND_LINE_VARIABLE, text)], None, None);
        let registry = read(&*encoded).unwrap().into_registry(&[SM]).unwrap();
        assert_eq!(Settings::read(&registry).label, label);
        let cut = &encoded[..encoded.char_indices().last().unwrap().0];
        assert!(read(cut).unwrap_err().to_string().contains("is damaged"));
    }
}

#[test]
fn the_launcher_hears_of_trouble_before_it_starts_a_rank() {
    let setup = Setup::new();
    let path = setup.root.path().join("tune");
    let error = || encode_tune_files(&[&path]).unwrap_err().to_string();
    assert!(error().starts_with("cannot read the --tune file"));
    fs::write(&path, "btl").unwrap();
    assert!(error().contains("tune:1: expected ="));
    fs::write(&path, "\n".repeat(128 << 10)).unwrap();
    assert!(error().contains("more than 122880 bytes"));
}
