//! Datatypes: random ones against a naive model, and the cases that broke other libraries.

mod cases;
mod decoding;
mod external;
mod model;
mod properties;
mod random;

use std::rc::Rc;

use convoy_core::datatype::{Datatype, Form, Primitive, Recipe};

fn named(primitive: Primitive) -> Rc<Datatype> {
    Datatype::primitive(primitive)
}

fn make(recipe: Recipe) -> Rc<Datatype> {
    Datatype::new(recipe, Form::Int).unwrap()
}
