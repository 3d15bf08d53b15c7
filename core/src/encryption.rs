//! The parameter that has all traffic between hosts encrypted.

use crate::mca::Component;

crate::parameters! {
    pub struct Settings: "mpi" {
        /// Whether all traffic between hosts is encrypted and authenticated. Transports that cannot
        /// do that are not used. A site requires it by setting it in the override file.
        encrypt: bool = false, level 2, scope AllEq;
    }
}

/// The parameter's full name.
pub const PARAMETER: &str = Settings::DECLARED[0].name;

/// The runtime lists this among its descriptors. Any other registry that reads the parameter, such
/// as a launcher's, must list it too.
pub const COMPONENT: Component =
    Component::new("mpi", "encryption", "Encryption of the traffic between hosts.")
        .parameters(Settings::DECLARED);
