//! Decides whether today's ABI is the recorded one, has grown from it, or breaks it.

use std::collections::BTreeMap;

type Facts<'a> = BTreeMap<&'a str, &'a str>;

/// Passes only if nothing is broken and nothing is left to record.
pub fn check(baseline: &str, today: &str) -> Result<(), String> {
    match additions(baseline, today)? {
        new if new.is_empty() => Ok(()),
        new => Err(format!("The ABI has grown. Run `make abi` to promise these for good:\n{new}")),
    }
}

/// The baseline with today's additions at its end.
pub fn record(baseline: &str, today: &str) -> Result<String, String> {
    Ok(format!("{baseline}{}", additions(baseline, today)?))
}

fn additions(baseline: &str, today: &str) -> Result<String, String> {
    let recorded: Facts = facts(baseline).collect();
    let current: Facts = facts(today).collect();
    let mut breaks = String::new();
    for (name, was) in facts(baseline) {
        match current.get(name) {
            None => breaks += &format!("{name} is gone\n"),
            Some(&is) if is != was => breaks += &format!("{name} was `{was}`, and is `{is}`\n"),
            Some(_) => {}
        }
    }
    let mut new = String::new();
    for (name, is) in facts(today).filter(|(name, _)| !recorded.contains_key(name)) {
        match why_not_added(&recorded, name, is) {
            Some(reason) => breaks += &format!("{name} {reason}\n"),
            None => new += &format!("{name}: {is}\n"),
        }
    }
    if breaks.is_empty() {
        return Ok(new);
    }
    Err(format!("This would break programs that are already compiled:\n{breaks}"))
}

fn facts(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| line.split_once(": ").unwrap_or_else(|| panic!("not a fact: {line}")))
}

/// Anything may be added, except a field that an older caller's struct does not end before.
fn why_not_added(recorded: &Facts, name: &str, fact: &str) -> Option<&'static str> {
    let (owner, _) = name.strip_prefix("field ")?.split_once('.')?;
    let structure = recorded.get(&*format!("struct {owner}"))?;
    if !structure.ends_with("may grow") {
        return Some("is new in a struct that has no struct_size");
    }
    let prefix = format!("field {owner}.");
    let fields = recorded.iter().filter(|(name, _)| name.starts_with(&prefix));
    let end = fields.map(|(_, field)| number(field, "offset ") + number(field, "size ")).max()?;
    let older_size = end.next_multiple_of(number(structure, "align "));
    (number(fact, "offset ") < older_size).then_some("is new within the older struct's size")
}

fn number(fact: &str, label: &str) -> usize {
    fact.split(", ").find_map(|part| part.strip_prefix(label)).unwrap().parse().unwrap()
}
