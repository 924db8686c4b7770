//! RFC 3339 times, such as `2030-01-02T03:04:05.678+01:00`.

/// Whole seconds since 1970.
pub fn parse(text: &str) -> Option<i64> {
    let (date, rest) = text.split_once(['T', 't'])?;
    let (time, zone) = rest.split_at_checked(rest.find(['Z', 'z', '+', '-'])?)?;
    let offset = match zone.split_at_checked(1)? {
        ("Z" | "z", "") => 0,
        (sign @ ("+" | "-"), offset) => {
            let [hours @ 0..24, minutes @ 0..60] = numbers(offset, ':')? else { return None };
            (hours * 3600 + minutes * 60) * if sign == "-" { -1 } else { 1 }
        }
        _ => return None,
    };
    let [year, month @ 1..=12, day @ 1..=31] = numbers(date, '-')? else { return None };
    let [hour @ 0..24, minute @ 0..60, second @ 0..=60] = numbers(time.split('.').next()?, ':')? else {
        return None;
    };
    // Years that start in March have their leap day last.
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    let days = year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day - 719_469;
    Some(days * 86_400 + hour * 3600 + minute * 60 + second - offset)
}

fn numbers<const N: usize>(text: &str, separator: char) -> Option<[i64; N]> {
    let parts = text.split(separator).map(|part| part.parse::<u16>().ok().map(i64::from));
    parts.collect::<Option<Vec<_>>>()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_expire_at_a_time_in_any_zone() {
        assert_eq!(parse("1970-01-01T00:00:00Z"), Some(0));
        for text in
            ["2024-02-29T12:00:00.123456789Z", "2024-03-01T01:30:00+13:30", "2024-02-29T04:00:00-08:00"]
        {
            assert_eq!(parse(text), Some(1_709_208_000), "{text}");
        }
        for text in ["", "1709208000", "2024-02-29T12:00:00", "2024-13-01T00:00:00Z", "2024-01-01T00:00:00Zé"]
        {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
