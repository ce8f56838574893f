//! Names for tables and columns, where a database cannot take a state's own.

use foldhash::HashSet;

use crate::data::Field;

/// The name itself, and then `NAME_2`, `NAME_3`… for when it is taken. None has more than `most_bytes`.
pub fn candidates(name: &str, most_bytes: usize) -> impl Iterator<Item = String> + use<> {
    let name = name.replace('\0', "_");
    (1..).map(move |number| {
        let suffix = if number == 1 { String::new() } else { format!("_{number}") };
        let kept = (0..=name.len().min(most_bytes - suffix.len())).rfind(|&end| name.is_char_boundary(end));
        format!("{}{suffix}", &name[..kept.unwrap_or(0)])
    })
}

/// A distinct name for each field. `fold` gives what the database knows a name by, and `reserved` are its own.
pub fn of_columns(fields: &[&Field], most_bytes: usize, fold: fn(&str) -> String, reserved: &[&str]) -> Vec<String> {
    let own: HashSet<String> = fields.iter().map(|field| fold(&field.name)).collect();
    let mut taken: HashSet<String> = reserved.iter().map(|name| fold(name)).collect();
    let name = |field: &&Field| {
        let is_free = |name: &String| (*name == field.name || !own.contains(&fold(name))) && taken.insert(fold(name));
        candidates(&field.name, most_bytes).find(is_free).expect("there is no end of candidates")
    };
    fields.iter().map(name).collect()
}
