//! The wire formats of PMI-1 and PMI-2.
//!
//! A PMI-1 command is a line, with blanks between its `name=value` fields. A PMI-2 command is its
//! length in six characters, and then fields that end in `;`. Both begin with a line of PMI-1.

use std::fmt::Write;

use crate::Result;

/// The most bytes in a command. Clients keep to about 1 KiB.
const MAX_COMMAND: usize = 64 << 10;
const LENGTH_WIDTH: usize = 6;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Version {
    #[default]
    One,
    Two,
}

#[derive(Clone)]
pub struct Command {
    pub version: Version,
    fields: Vec<(String, String)>,
}

impl Command {
    pub fn name(&self) -> &str {
        self.find("cmd").or(self.find("mcmd")).unwrap_or_default()
    }

    pub fn find(&self, name: &str) -> Option<&str> {
        self.fields.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str())
    }

    pub fn get(&self, name: &str) -> Result<&str> {
        self.find(name)
            .ok_or_else(|| format!("sent the PMI command {:.40?} with no {name}", self.name()))
    }

    /// Returns the reply, which only in PMI-1 has a name of its own.
    pub fn reply(&self, name: &str, status: i32, fields: &[(&str, &str)]) -> String {
        if self.version == Version::One {
            let fields = fields.iter().map(|(name, value)| format!(" {name}={value}"));
            return format!("cmd={name} rc={status}{}\n", String::from_iter(fields));
        }
        let mut body = format!("cmd={}-response;", self.name());
        let (thread, status) = (self.find("thrid").map(|id| ("thrid", id)), status.to_string());
        for (name, value) in thread.iter().chain(fields).chain([&("rc", &*status)]) {
            let _ = write!(body, "{name}={};", value.replace(';', ";;"));
        }
        format!("{:<LENGTH_WIDTH$}{body}", body.len())
    }
}

/// Cuts what a rank sends into commands.
#[derive(Default)]
pub struct Reader {
    version: Version,
    unread: Vec<u8>,
}

impl Reader {
    pub fn push(&mut self, bytes: &[u8]) {
        self.unread.extend_from_slice(bytes);
    }

    /// Returns the next command, if all of it has arrived.
    pub fn pop(&mut self) -> Result<Option<Command>> {
        let version = self.version;
        let (start, end) = match (version, self.unread.first_chunk::<LENGTH_WIDTH>()) {
            (Version::One, _) => {
                (0, self.unread.iter().position(|&it| it == b'\n').map(|it| it + 1))
            }
            (Version::Two, None) => return Ok(None),
            (Version::Two, Some(digits)) => {
                let length = String::from_utf8_lossy(digits).trim().parse::<usize>();
                let length = length.map_err(|_| "sent a PMI-2 command that has no length")?;
                (LENGTH_WIDTH, Some(LENGTH_WIDTH + length))
            }
        };
        if end.unwrap_or(self.unread.len()) > MAX_COMMAND {
            return Err(format!("sent a PMI command of over {} KiB", MAX_COMMAND >> 10));
        }
        let Some(end) = end.filter(|&end| end <= self.unread.len()) else { return Ok(None) };
        let text = String::from_utf8_lossy(&self.unread[start..end]);
        let fields = if version == Version::One { split_line(&text) } else { split_body(&text) };
        self.unread.drain(..end);
        let command = Command { version, fields };
        match command.name() {
            "init" if command.find("pmi_version") == Some("2") => self.version = Version::Two,
            // A script may run another program on the same socket.
            "finalize" => self.version = Version::One,
            _ => {}
        }
        Ok(Some(command))
    }
}

/// A value is the rest of its line, and may have blanks.
fn split_line(line: &str) -> Vec<(String, String)> {
    let line = line.trim_end_matches('\n');
    let (start, value) = line.split_at(line.find(" value=").unwrap_or(line.len()));
    start.split(' ').chain([value.trim_start()]).filter_map(split_field).collect()
}

/// A `;` in a field is doubled.
fn split_body(body: &str) -> Vec<(String, String)> {
    let unescape = |field: &str| split_field(&field.replace('\0', ";"));
    body.replace(";;", "\0").split(';').filter_map(unescape).collect()
}

fn split_field(field: &str) -> Option<(String, String)> {
    field.split_once('=').map(|(name, value)| (name.into(), value.into()))
}
