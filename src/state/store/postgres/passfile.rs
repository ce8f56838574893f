//! libpq's password file. Each line is `HOST:PORT:DATABASE:USER:PASSWORD`, and the first that matches counts.

use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;

/// A file that does not exist is empty, as for libpq.
pub fn read(path: &str) -> Result<String, String> {
    let unreadable = |error| format!("cannot read {path}: {error}");
    match std::fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        Err(error) => Err(unreadable(error)),
        Ok(metadata) if metadata.permissions().mode() & 0o077 != 0 => {
            Err(format!("other users have access to the password file {path}; run `chmod 600` on it"))
        }
        Ok(_) => std::fs::read_to_string(path).map_err(unreadable),
    }
}

/// `wanted` is the host, the port, the database and the user.
pub fn find_password(file: &str, wanted: [&str; 4]) -> Option<String> {
    for line in file.lines().filter(|line| !line.starts_with('#')) {
        let fields = split(line);
        if fields.len() > wanted.len() && fields.iter().zip(wanted).all(|(field, value)| field == "*" || field == value)
        {
            return Some(fields[wanted.len()].clone());
        }
    }
    None
}

/// A backslash makes the next character an ordinary one.
fn split(line: &str) -> Vec<String> {
    let (mut fields, mut field) = (Vec::new(), String::new());
    let mut letters = line.chars();
    while let Some(letter) = letters.next() {
        match letter {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(letters.next().unwrap_or(letter)),
            _ => field.push(letter),
        }
    }
    fields.push(field);
    fields
}
