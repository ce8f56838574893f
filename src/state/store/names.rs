//! Names for tables and columns, where a database cannot take a state's or a field's own. This is a stored format.

use foldhash::HashSet;

use crate::data::Field;

/// The name itself, and then `NAME_2`, `NAME_3`… for when it is taken. Each is cut to `max_bytes`.
pub fn candidates(name: &str, max_bytes: usize) -> impl Iterator<Item = String> + use<> {
    let name = name.replace('\0', "_");
    (1..).map(move |number| {
        let suffix = if number == 1 { String::new() } else { format!("_{number}") };
        let mut end = name.len().min(max_bytes - suffix.len());
        while !name.is_char_boundary(end) {
            end -= 1;
        }
        format!("{}{suffix}", &name[..end])
    })
}

/// A distinct column name for each field. `normalize` gives the form in which the database compares names, and `reserved`
/// are the names that it keeps for itself. A field that must be renamed never takes the name of another field.
pub fn column_names(
    fields: &[&Field],
    max_bytes: usize,
    normalize: fn(&str) -> String,
    reserved: &[&str],
) -> Vec<String> {
    let field_names: HashSet<String> = fields.iter().map(|field| normalize(&field.name)).collect();
    let mut taken: HashSet<String> = reserved.iter().map(|name| normalize(name)).collect();
    let mut names = Vec::new();
    for field in fields {
        let is_free = |name: &String| {
            let belongs_to_another_field = *name != field.name && field_names.contains(&normalize(name));
            !belongs_to_another_field && !taken.contains(&normalize(name))
        };
        let name = candidates(&field.name, max_bytes).find(is_free).expect("there is no end of candidates");
        taken.insert(normalize(&name));
        names.push(name);
    }
    names
}
