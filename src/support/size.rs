//! Sizes in bytes, as people write them.

/// `1MB` is 1000² bytes. `1M`, `1Mi` and `1MiB` are 1024².
pub fn parse_size(argument: &str) -> Result<usize, &'static str> {
    const HELP: &str = "write a size such as 512MB or 2GiB";
    let (number, unit) = argument.split_at(argument.find(char::is_alphabetic).unwrap_or(argument.len()));
    let number: f64 = number.trim().parse().map_err(|_| HELP)?;
    let unit = unit.to_lowercase();
    let (power, suffix) = match ['k', 'm', 'g', 't'].into_iter().position(|prefix| unit.starts_with(prefix)) {
        Some(position) => (position as i32 + 1, &unit[1..]),
        None => (0, unit.as_str()),
    };
    let base: f64 = match suffix {
        "b" => 1000.0,
        "" | "i" | "ib" => 1024.0,
        _ => return Err(HELP),
    };
    let bytes = number * base.powi(power);
    if bytes >= 1.0 { Ok(bytes as usize) } else { Err(HELP) }
}
