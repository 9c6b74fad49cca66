//! Turning a dump written for `psql` or `mysql` into SQL that a server takes in one piece.

/// Drops the lines that create or choose a database, that database's name where it qualifies a table, and
/// `DELIMITER`, which servers do not need to find the end of a routine.
///
/// This goes by lines, as dumps are laid out, and does not look inside string literals.
pub(crate) fn to_plain_sql(script: &str) -> String {
    let own_database = script.lines().find_map(chosen_database);
    let mut delimiter = ";";
    let mut sql = String::with_capacity(script.len());
    for line in script.split_inclusive('\n') {
        if let Some(next) = after_keyword(line, "delimiter") {
            delimiter = next.trim();
        } else if chosen_database(line).is_none() && !creates_or_drops(line, own_database) {
            let line = match line.trim_end().strip_suffix(delimiter) {
                Some(statement) if delimiter != ";" => &format!("{statement};\n"),
                _ => line,
            };
            match own_database {
                Some(name) => sql.push_str(&line.replace(&format!(" {name}."), " ")),
                None => sql.push_str(line),
            }
        }
    }
    sql
}

fn chosen_database(line: &str) -> Option<&str> {
    let name = ["use", "\\c", "\\connect"].iter().find_map(|keyword| after_keyword(line, keyword))?;
    Some(bare(name)).filter(|name| !name.contains(' '))
}

fn creates_or_drops(line: &str, database: Option<&str>) -> bool {
    ["create database", "drop database", "create schema", "drop schema"]
        .iter()
        .filter_map(|keyword| after_keyword(line, keyword))
        .any(|rest| rest.split_whitespace().any(|word| Some(bare(word)) == database))
}

fn after_keyword<'a>(line: &'a str, keyword: &str) -> Option<&'a str> {
    let (start, rest) = line.split_at_checked(keyword.len())?;
    rest.strip_prefix(' ').filter(|_| start.eq_ignore_ascii_case(keyword))
}

fn bare(name: &str) -> &str {
    name.trim().trim_matches([';', '`', '"'])
}
