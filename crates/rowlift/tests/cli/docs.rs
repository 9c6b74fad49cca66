//! The manual's examples run, and its reference pages are what the program says today.

use std::path::{Path, PathBuf};

use rowlift_testkit::{Database, Engine};
use serde_json::Value;

use crate::harness::Desk;

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// `cargo xtask docs` sets the variable.
fn assert_current(page: &str, expected: &str) {
    let path = repository().join("docs").join(page);
    if std::env::var_os("ROWLIFT_WRITE_DOCS").is_some() {
        std::fs::write(&path, expected).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == expected, "docs/{page} is stale: run `cargo xtask docs`");
}

#[test]
fn every_console_example_prints_what_its_page_shows() {
    let mut commands = 0;
    let pages = std::fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    for page in pages
        .filter(|path| path.is_file())
        .chain(["README.md", "examples/news/README.md"].map(|page| repository().join(page)))
    {
        let (desk, text) = (Desk::new(), std::fs::read_to_string(&page).unwrap());
        desk.shell(&format!("cp -r '{}' .", repository().join("examples").display())).succeeds();
        for block in text.split("```console").skip(1).map(|rest| rest.split("```").next().unwrap()) {
            for (command, shown) in block.split("\n$ ").skip(1).map(|step| step.split_once('\n').unwrap_or((step, "")))
            {
                let printed = desk.shell(&command.replace("cargo run --release --quiet --", "rowlift")).succeeds();
                assert_eq!(printed.trim_end(), shown.trim_end(), "{page:?}: {command}");
                commands += 1;
            }
        }
    }
    assert!(commands > 10);
}

#[test]
fn the_command_reference_is_current() {
    let section = |command| {
        format!(
            "\n## {command}\n\n```text\n{}```\n",
            Desk::new().shell(&format!("COLUMNS=120 rowlift {command} -h")).succeeds()
        )
    };
    let intro = "# Commands\n\nThis page is the program's own help, written by `cargo xtask docs`.\n";
    assert_current(
        "commands.md",
        &(intro.to_string()
            + &[
                "copy",
                "diff",
                "query",
                "filter",
                "write",
                "inspect",
                "run",
                "serve",
                "status",
                "reset",
                "connection",
                "connection add",
            ]
            .map(section)
            .concat()),
    );
}

/// The columns that a dry run would make.
fn planned(desk: &Desk, arguments: &[&str]) -> Vec<Value> {
    desk.summary(&[arguments, &["--dry-run"]].concat())["tables"][0]["columns"].as_array().unwrap().clone()
}

/// A row for each of the source's columns, with what it becomes in each target.
fn type_table(desk: &Desk, source: &[&str], targets: &[(&str, String)]) -> String {
    let plans: Vec<Vec<Value>> =
        targets.iter().map(|(_, target)| planned(desk, &[source, &[target]].concat())).collect();
    let header: String = targets.iter().map(|(name, _)| format!(" {name} |")).collect();
    let row = |(index, column): (usize, &Value)| {
        let cells: String =
            plans.iter().map(|plan| format!(" `{}` |", plan[index]["type"].as_str().unwrap())).collect();
        format!("| `{}` |{cells}\n", column["source"].as_str().unwrap())
    };
    format!(
        "| type |{header}\n|---|{}\n{}",
        "---|".repeat(targets.len()),
        plans[0].iter().enumerate().map(row).collect::<String>()
    )
}

const OURS: &str = "boolean int8 int16 int32 int64 uint8 uint16 uint32 uint64 float double decimal(12,2) decimal(38,10) \
    decimal(70,40) numeric text json uuid binary date time timestamp timestamptz duration";
const DECLARED: [(Engine, &str); 5] = [
    (
        Engine::Postgres,
        "boolean smallint integer bigint oid real float8 numeric(12,2) numeric money text varchar(40) char(4) name json jsonb \
         jsonpath xml uuid bytea bit(8) varbit date time timetz timestamp timestamptz interval inet cidr macaddr macaddr8 \
         point line lseg box path polygon circle tsvector tsquery int4range int8range numrange daterange tsrange tstzrange \
         int4multirange int8multirange nummultirange datemultirange tsmultirange tstzmultirange pg_lsn pg_snapshot \
         txid_snapshot xid xid8 cid tid regclass regtype regproc regprocedure regoper regoperator regrole regnamespace \
         regconfig regdictionary regcollation refcursor aclitem int2vector oidvector integer[]",
    ),
    (
        Engine::MySql,
        "tinyint tinyint(1) smallint mediumint int bigint tinyint_unsigned smallint_unsigned mediumint_unsigned int_unsigned \
         bigint_unsigned float double decimal(12,2) decimal(65,30) bit(1) bit(12) char(4) varchar(40) tinytext text \
         mediumtext longtext enum('a','bc') set('a','b') json binary(16) varbinary(40) tinyblob blob mediumblob longblob \
         geometry point linestring polygon multipoint multilinestring multipolygon geometrycollection vector(3) date time(3) \
         datetime timestamp year",
    ),
    (Engine::MariaDb, "json uuid inet4 inet6"),
    (Engine::Sqlite, "INTEGER REAL DECIMAL(12,2) NUMERIC TEXT VARCHAR(40) BLOB BOOLEAN DATE TIME DATETIME JSON"),
    (
        Engine::Hana,
        "BOOLEAN TINYINT SMALLINT INTEGER BIGINT REAL DOUBLE DECIMAL(12,2) DECIMAL SMALLDECIMAL NVARCHAR(40) NCLOB \
         VARBINARY(40) BLOB DATE TIME SECONDDATE TIMESTAMP",
    ),
];

#[test]
fn the_type_map_is_current() {
    let desk = Desk::new();
    let databases = [Engine::Postgres, Engine::MySql, Engine::MariaDb, Engine::Sqlite, Engine::Hana].map(Database::new);
    let names = ["PostgreSQL", "MySQL", "MariaDB", "SQLite", "HANA"];
    let mut targets: Vec<(&str, String)> =
        names.into_iter().zip(databases.iter().map(|database| database.table("t"))).collect();
    targets.insert(0, ("Parquet, Arrow", "t.parquet".into()));

    let ours: Vec<&str> = OURS.split(' ').collect();
    desk.put("a.csv", ours.join(";") + "\n");
    let stated: Vec<String> = ours.iter().map(|ty| format!("--type={ty}={ty}")).collect();
    let source: Vec<&str> = ["a.csv", "--delimiter=;"].into_iter().chain(stated.iter().map(String::as_str)).collect();
    let mut page = format!(
        "# Types\n\nWhat each type becomes in a new table or file. `cargo xtask docs` writes this page from dry runs against the\n\
         servers. A `numeric` column of no stated precision is measured, so its scale here is that of a column without rows.\n\
         In text formats, times are ISO 8601 and bytes are `\\x` and hex digits. Parquet's lists, structs and maps stay\n\
         nested in Parquet and Arrow, and are `json` elsewhere.\n\n## From files\n\nThese are the names that `--type` takes.\n\n{}",
        type_table(&desk, &source, &targets)
    );
    for (engine, declarations) in DECLARED {
        let columns: Vec<String> = declarations
            .split(' ')
            .map(|word| word.replace("_unsigned", " unsigned"))
            .map(|ty| format!("\"{ty}\" {ty}"))
            .collect();
        let source = Database::new(engine);
        source.execute(&format!("create table s ({})", columns.join(", ")));
        let others: Vec<_> = targets.iter().filter(|(name, _)| *name != engine.to_string()).cloned().collect();
        let besides = if engine == Engine::MariaDb { "Its other types are MySQL's.\n\n" } else { "" };
        page += &format!("\n## From {engine}\n\n{besides}{}", type_table(&desk, &[&source.table("s")], &others));
    }
    assert_current("types.md", &page);
}
