//! What Convoy's own loadable BTLs share. This crate is internal: its API may change in any release.

pub mod system;

#[doc(hidden)]
pub use convoy_plugin::{Counter, Host};

/// Warns that `network` does not reach a peer. A process of another job draws no warning, since that
/// job may have had no use for a network.
pub fn warn_of_unreached(host: &Host, network: &str, peer: u32, reason: &str) {
    if peer < host.ranks() {
        let (me, peer) = (host.describe(host.me()), host.describe(peer));
        host.warn("unreached", &format!("{me} does not use {network} with {peer}: {reason}"));
    }
}

/// Declares a plugin's parameters as the fields of `Settings`. The `lists` are texts.
#[macro_export]
macro_rules! settings {
    (
        lists { $(#[doc = $list_help:literal] $list:ident;)+ }
        $($(#[doc = $help:literal])+
        $name:ident: $type:ty = $kind:ident $default:expr, $range:expr, level $level:literal;)+
    ) => {
        #[derive(Clone)]
        pub struct Settings {
            $(pub $list: String,)+
            $(pub $name: $type,)+
        }

        impl Settings {
            pub fn read(host: &$crate::Host) -> Self {
                Self {
                    $($list: host.text((stringify!($list), 1, $list_help), c""),)+
                    $($name: {
                        let about = (stringify!($name), $level, concat!($($help),+));
                        host.number(about, $kind, $default, $range) as $type
                    },)+
                }
            }
        }
    };
}

/// Declares a plugin's counters as the fields of `Counters`.
#[macro_export]
macro_rules! counters {
    ($(#[doc = $help:literal] $name:ident: $kind:ident;)+) => {
        #[derive(Clone)]
        pub struct Counters {
            $(pub $name: $crate::Counter,)+
        }

        impl Counters {
            pub fn attach(host: &$crate::Host) -> Self {
                Self { $($name: host.counter(stringify!($name), $kind, $help),)+ }
            }
        }
    };
}
