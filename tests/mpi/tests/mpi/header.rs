//! `mpi.h`, against the language standards and against MPICH's copy of the standard ABI.

use std::collections::BTreeSet;
use std::fs::read_to_string;

use crate::harness::{Script, prefix};

pub struct Prototype {
    /// Without its semicolon.
    pub text: String,
    pub name: String,
    pub parameters: Vec<String>,
}

/// The part of our header that is the standard ABI, and the rest.
fn parts() -> (String, String) {
    let header = read_to_string(prefix().join("include/mpi.h")).unwrap();
    let (standard, rest) = header.split_once("/* Beyond the standard ABI").unwrap();
    (standard.to_owned(), rest.to_owned())
}

fn ours() -> String {
    parts().0
}

/// MPICH's `mpi_abi.h`, which `ci/test` installs.
pub fn reference() -> Option<String> {
    read_to_string(std::env::var_os("CONVOY_REFERENCE_HEADER")?).ok()
}

pub const NO_REFERENCE: &str = "CONVOY_REFERENCE_HEADER does not name MPICH's mpi_abi.h";

fn words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with(|c: char| !c.is_ascii_digit()))
}

/// The functions of the standard ABI that our header declares.
pub fn prototypes() -> Vec<Prototype> {
    let prototypes = prototypes_in(&ours());
    assert!(prototypes.len() > 600, "found only {} prototypes", prototypes.len());
    prototypes
}

/// Those that it declares beyond the standard ABI.
pub fn further_prototypes() -> Vec<Prototype> {
    prototypes_in(&parts().1)
}

/// Each function is on a line of its own.
fn prototypes_in(header: &str) -> Vec<Prototype> {
    let parse = |line: &str| {
        let (head, list) = line.strip_suffix(");")?.split_once('(')?;
        let name = words(head).last().filter(|_| !line.starts_with("typedef"))?.to_owned();
        let names = list.split(',').filter_map(|parameter| words(parameter).last());
        let parameters = names.filter(|&name| name != "void").map(String::from).collect();
        Some(Prototype { text: format!("{head}({list})"), name, parameters })
    };
    header.lines().filter_map(parse).collect()
}

/// The names of the functions that the reference declares.
pub fn standard_functions(reference: &str) -> BTreeSet<String> {
    let lines =
        reference.lines().filter(|line| line.contains(");") && !line.starts_with("typedef"));
    let text: String = lines.map(as_the_forum_has_it).collect();
    let names = text.lines().filter_map(|line| words(line.split_once('(')?.0).last());
    names.filter(|name| name.starts_with("MPI_")).map(String::from).collect()
}

/// The macros that have a value, and the enumerators.
fn constants(header: &str) -> BTreeSet<&str> {
    let names =
        header.lines().filter_map(|line| match Vec::from_iter(line.split_whitespace())[..] {
            ["#define", name, _, ..] | [name, "=", ..] => Some(name),
            _ => None,
        });
    // The reference's `MPI_ABI_Aint` and the like are only its means of defining types.
    let is_constant = |name: &&str| !name.contains(|c: char| c.is_lowercase());
    names.filter(|name| name.starts_with("MPI_")).filter(is_constant).collect()
}

#[test]
fn it_compiles_under_every_standard() {
    let program = "#include <mpi.h>\n#include <mpi.h>\nint main(void) { return MPI_Barrier(MPI_COMM_WORLD); }\n";
    let script = "strict='-pedantic -Wall -Wextra -Wundef -Werror -fsyntax-only'
        for standard in c89 c99 c11 c2x; do mpicc -std=$standard $strict -Wstrict-prototypes main.c; done
        for standard in c++98 c++11 c++20; do mpicxx -std=$standard $strict -x c++ main.c; done";
    Script::new(script).file("main.c", program).run().prints("");
}

#[test]
fn every_constant_has_the_standard_value_and_type() {
    require!(reference().is_some(), "{NO_REFERENCE}");
    let reference = reference().unwrap();
    let names = constants(&reference);
    assert!(names.len() >= 360, "found only {} constants", names.len());
    let types = "int MPI_Offset MPI_Comm MPI_Datatype MPI_Errhandler MPI_File MPI_Group MPI_Info \
        MPI_Message MPI_Op MPI_Request MPI_Session MPI_Win MPI_Status* void* int* char** char***";
    let choices: String = types.split(' ').map(|name| format!("{name}: \"{name}\", ")).collect();
    let shown: String = names.iter().map(|name| format!("SHOW({name});\n")).collect();
    let program = format!(
        r#"#include <stdio.h>
        #define SHOW(x) printf("%s %lld %s\n", #x, (long long)(x), _Generic(x, {choices}default: "other"))
        int main(void) {{ {shown} SHOW(sizeof(MPI_Status)); SHOW(sizeof(MPI_Aint)); SHOW(sizeof(MPI_Count)); }}"#
    );
    let script = "mpicc -include mpi.h show.c -o ours; cc -include reference.h show.c -o theirs
        diff <(./ours) <(./theirs)";
    Script::new(script).file("reference.h", &reference).file("show.c", &program).run().prints("");
}

/// MPICH gives two functions an `MPI_Count`. In the MPI Forum's header that form is a `_c` twin.
fn as_the_forum_has_it(line: &str) -> String {
    if !["MPI_Psend_init(", "MPI_Precv_init("].iter().any(|name| line.contains(name)) {
        return format!("{line}\n");
    }
    format!("{}\n{}\n", line.replace("MPI_Count", "int"), line.replace("_init(", "_init_c("))
}

#[test]
fn every_prototype_is_the_standard_one() {
    require!(reference().is_some(), "{NO_REFERENCE}");
    let reference: String = reference().unwrap().lines().map(as_the_forum_has_it).collect();
    // The first line fails if the reference lacks the function, and the second if it differs.
    let redeclare =
        |Prototype { text, name, .. }| format!("typedef __typeof__({name}) has_{name};\n{text};\n");
    let program: String = prototypes().into_iter().map(redeclare).collect();
    let script = Script::new("cc -Werror -fsyntax-only -include reference.h again.c");
    script.file("reference.h", &reference).file("again.c", &program).run().prints("");
}
