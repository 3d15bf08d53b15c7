//! Gathers the user's values from the environment and from files, in order of precedence.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::file::{self, Export, Statement};
use super::launch::{self, COMMAND_LINE_VARIABLE, TUNE_VARIABLE};
use super::{Assignment, Component, Origin, Registry};
use crate::{Result, bail, encryption, error};

crate::parameters! {
    struct Settings: "mca_base" {
        /// Files to read in place of the user's and the system's, separated by commas. The
        /// leftmost wins. `none` reads no file at all, apart from those of `--tune`.
        param_files: Vec<PathBuf> = Vec::new(), level 2, synonyms ["mca_param_files"],
            scope Readonly;
        /// Folders to search for plugins before the installation's own, with commas or colons
        /// between.
        component_path: Vec<PathBuf> = Vec::new(), level 3, scope Readonly;
    }
}

const BASE: Component = Component::framework("mca", "Where parameters and components come from.")
    .parameters(Settings::DECLARED);

/// The prefixes of the environment variables that set parameters, in increasing order of
/// precedence.
const PREFIXES: [&str; 3] = ["PRTE_MCA_", "OMPI_MCA_", "CONVOY_MCA_"];

/// Everything that the user and the administrator have set.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// The values, in increasing order of precedence.
    assignments: Vec<Assignment>,
    exports: Vec<Export>,
    warnings: Vec<String>,
    home: Option<PathBuf>,
}

/// Whether a file is the administrator's override file.
#[derive(Clone, Copy)]
enum FileKind {
    Ordinary,
    Override,
}

#[derive(PartialEq)]
enum Presence {
    Exists,
    Missing,
}

impl Sources {
    /// Reads a process's `environment`, and the files under `home` and the install `prefix`.
    ///
    /// To see the values that its ranks will see, a launcher adds [`COMMAND_LINE_VARIABLE`] and
    /// [`TUNE_VARIABLE`] to the end of its own environment.
    pub fn read(
        environment: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
        home: Option<&Path>,
        prefix: Option<&Path>,
    ) -> Result<Self> {
        let home = home.filter(|home| !home.as_os_str().is_empty());
        let given = Self::from_environment(environment)?;
        let base_registry =
            Registry::new(&[BASE], given.assignments.clone(), home.map(Into::into))?;
        let param_files = Settings::read(&base_registry).param_files;
        let no_files =
            matches!(&param_files[..], [only] if only.as_os_str().eq_ignore_ascii_case("none"));

        let mut sources = Self { home: home.map(Into::into), ..Self::default() };
        if param_files.is_empty() {
            let default_files = [
                prefix.map(|prefix| prefix.join("etc/convoy-mca-params.conf")),
                home.map(|home| home.join(".prte/mca-params.conf")),
                home.map(|home| home.join(".openmpi/mca-params.conf")),
                home.map(|home| home.join(".convoy/mca-params.conf")),
            ];
            for path in default_files.iter().flatten() {
                sources.add_file(path, FileKind::Ordinary)?;
            }
        } else if !no_files {
            for path in param_files.iter().rev() {
                if sources.add_file(path, FileKind::Ordinary)? == Presence::Missing {
                    let path = path.display();
                    sources.warnings.push(format!("{path}, in mca_base_param_files, is missing"));
                }
            }
        }
        sources.assignments.extend(given.assignments);
        sources.exports.extend(given.exports);
        if let Some(path) = prefix.map(|it| it.join("etc/convoy-mca-params-override.conf")) {
            if no_files {
                sources.add_encryption_requirement(&path)?;
            } else {
                sources.add_file(&path, FileKind::Override)?;
            }
        }
        Ok(sources)
    }

    /// Returns the `-x` lines of all the files, in increasing order of precedence.
    pub fn exports(&self) -> &[Export] {
        &self.exports
    }

    /// Returns every value that was given, in increasing order of precedence, whether or not a
    /// component declares its name.
    pub fn assignments(&self) -> &[Assignment] {
        &self.assignments
    }

    /// Checks the values against the declarations of `components`.
    pub fn into_registry(self, components: &[Component]) -> Result<Registry> {
        let components = [components, &[BASE]].concat();
        Ok(Registry::new(&components, self.assignments, self.home)?.with_warnings(self.warnings))
    }

    /// Reads the `--tune` files, then `PRTE_MCA_*`, `OMPI_MCA_*`, `CONVOY_MCA_*` and `--mca`.
    fn from_environment(
        environment: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Result<Self> {
        let mut by_prefix = PREFIXES.map(|start| (start, Vec::new()));
        let (mut tune, mut command_line) = (String::new(), String::new());
        for (variable, value) in environment {
            let Some(variable) = variable.as_ref().to_str() else { continue };
            let text = || {
                let text = value.as_ref().to_str().map(str::to_owned);
                text.ok_or_else(|| error!(Arg, "the value of {variable} is not UTF-8 text"))
            };
            let origin = || Origin::Environment { variable: variable.into() };
            let group = by_prefix.iter_mut().find(|(start, _)| variable.starts_with(start));
            if let Some((start, assignments)) = group {
                assignments.push(Assignment::new(&variable[start.len()..], text()?, origin()));
            } else if variable == TUNE_VARIABLE {
                tune = text()?;
            } else if variable == COMMAND_LINE_VARIABLE {
                command_line = text()?;
            }
        }

        let mut sources = Self::default();
        for (path, text) in launch::decode(TUNE_VARIABLE, &tune)?.into_iter().rev() {
            sources.add_text(Path::new(path), text, FileKind::Ordinary)?;
        }
        sources.assignments.extend(by_prefix.into_iter().flat_map(|(_, given)| given));
        for (name, text) in launch::decode(COMMAND_LINE_VARIABLE, &command_line)? {
            sources.assignments.push(Assignment::new(name, text, Origin::CommandLine));
        }
        Ok(sources)
    }

    /// Adds the values of a parameter file, if it exists.
    fn add_file(&mut self, path: &Path, kind: FileKind) -> Result<Presence> {
        match file::read(path) {
            Ok(text) => self.add_text(path, &text, kind)?,
            Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return Ok(Presence::Missing);
            }
            // Containers and `sudo` often leave HOME pointing at another user's directory.
            Err(e) if e.kind() == ErrorKind::PermissionDenied => {
                self.warnings.push(format!("ignored the parameter file {}: {e}", path.display()));
            }
            Err(e) => bail!(Arg, "cannot read the parameter file {}: {e}", path.display()),
        }
        Ok(Presence::Exists)
    }

    /// Adds only what the override file says about encryption, which a user must not escape by
    /// asking for no files.
    fn add_encryption_requirement(&mut self, path: &Path) -> Result<()> {
        let mut file = Self::default();
        file.add_file(path, FileKind::Override)?;
        let is_kept = |assignment: &Assignment| assignment.name == encryption::PARAMETER;
        self.assignments.extend(file.assignments.into_iter().filter(is_kept));
        self.warnings.extend(file.warnings);
        Ok(())
    }

    fn add_text(&mut self, path: &Path, text: &str, kind: FileKind) -> Result<()> {
        let shared: Arc<Path> = path.into();
        for statement in file::parse(path, text)? {
            match statement {
                Statement::Export(export) => self.exports.push(export),
                Statement::Set { name, value, line } => {
                    let path = Arc::clone(&shared);
                    let origin = match kind {
                        FileKind::Ordinary => Origin::File { path, line },
                        FileKind::Override => Origin::OverrideFile { path, line },
                    };
                    self.assignments.push(Assignment::new(name, value, origin));
                }
            }
        }
        Ok(())
    }
}
