//! Values from the binary log against the same values from a first load.

use fastrand::Rng;
use rowlift_testkit::{Database, Engine};

use crate::harness::Desk;
use crate::live_harness::Flow;

const RANDOM_ROWS: usize = 120;

/// A declaration, SQL for its edge cases with `;` between them, and SQL for a random value.
type Case = (String, &'static str, Box<dyn Fn(&mut Rng) -> String>);

fn case(declaration: &str, edges: &'static str, random: impl Fn(&mut Rng) -> String + 'static) -> Case {
    (declaration.into(), edges, Box::new(random))
}

fn digits(rng: &mut Rng, most: usize) -> String {
    (0..rng.usize(..=most)).map(|_| rng.digit(10)).collect()
}

/// Many of the bytes are zero.
fn bytes(rng: &mut Rng, count: usize) -> String {
    (0..count.div_ceil(2)).map(|_| format!("{:04x}", if rng.bool() { 0 } else { rng.u16(..) })).collect::<String>()
        [..count * 2]
        .into()
}

fn text(rng: &mut Rng, most: usize) -> String {
    let ranges = [
        '\0'..='\u{7f}',
        ' '..='ÿ',
        'Ā'..='ӿ',
        '‐'..='€',
        'ぁ'..='ヿ',
        '一'..='丯',
        '가'..='갟',
        '｡'..='ﾟ',
        '🌲'..='🌵',
    ];
    let character = |rng: &mut Rng| rng.choice(ranges.clone()).map(|range| rng.char(range)).unwrap();
    let text: String = (0..rng.usize(..=most)).map(|_| character(rng)).collect();
    format!("convert(x'{}' using utf8mb4)", text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>())
}

fn double(rng: &mut Rng) -> String {
    let sign = if rng.bool() { "-" } else { "" };
    format!(
        "{sign}{}.{}0e{}",
        rng.u8(1..10),
        digits(rng, 17),
        if rng.bool() { rng.i32(-20..20) } else { rng.i32(-300..300) }
    )
}

fn clock(rng: &mut Rng, hours: u32) -> String {
    format!("{:02}:{:02}:{:02}.{}0", rng.u32(..hours), rng.u8(..60), rng.u8(..60), digits(rng, 5))
}

fn moment(rng: &mut Rng, years: std::ops::Range<u32>) -> String {
    format!("'{:04}-{:02}-{:02} {}'", rng.u32(years), rng.u8(1..13), rng.u8(1..29), clock(rng, 24))
}

fn json(rng: &mut Rng, depth: u8) -> String {
    let items = |rng: &mut Rng, item: &dyn Fn(&mut Rng) -> String| {
        (0..rng.u8(..5)).map(|_| item(rng)).collect::<Vec<_>>().join(", ")
    };
    match rng.u8(..if depth == 0 { 8 } else { 14 }) {
        0 => (rng.i64(..) >> rng.u8(..64)).to_string(),
        1 => format!("cast({} as unsigned)", rng.u64(..) >> rng.u8(..64)),
        2 | 3 => double(rng),
        4 => text(rng, 60),
        5 => format!("-0{}.{}1", digits(rng, 20), digits(rng, 20)),
        6 => format!("cast({} as {})", moment(rng, 1..9999), ["date", "datetime(6)", "time(3)"][rng.usize(..3)]),
        7 => ["true", "false", "null", "cast(repeat('ab', 40) as binary)", "time'-100:02:03.5'"][rng.usize(..5)].into(),
        8..11 => format!("json_array({})", items(rng, &|rng| json(rng, depth - 1))),
        _ => format!("json_object({})", items(rng, &|rng| format!("{}, {}", text(rng, 4), json(rng, depth - 1)))),
    }
}

/// Outside strict mode the server cuts each value down to its column.
fn cases(source: &Database) -> Vec<Case> {
    let mut cases = Vec::new();
    for (name, bits) in [("tinyint", 8), ("smallint", 16), ("mediumint", 24), ("int", 32), ("bigint", 64)] {
        cases.push(case(name, "-1e30;1e30;-5", move |rng| (rng.i64(..) >> (64 - bits)).to_string()));
        cases.push(case(&format!("{name} unsigned"), "0;1e30", move |rng| (rng.u64(..) >> (64 - bits)).to_string()));
    }
    for bits in [1, 7, 8, 9, 63, 64] {
        cases.push(case(&format!("bit({bits})"), "0;~0", move |rng| (rng.u64(..) >> (64 - bits)).to_string()));
    }
    for (precision, scale) in [(1, 0), (4, 4), (9, 0), (12, 2), (18, 9), (27, 10), (38, 7), (39, 0), (65, 30)] {
        let random = move |rng: &mut Rng| {
            format!("{}0{}.{}0", ["", "-"][rng.usize(..2)], digits(rng, precision - scale), digits(rng, scale))
        };
        cases.push(case(&format!("decimal({precision},{scale})"), "0;1e70;-1e70", random));
    }
    for fraction in 0..=6 {
        let time = |rng: &mut Rng| format!("'{}{}'", ["", "-"][rng.usize(..2)], clock(rng, 838));
        cases.push(case(
            &format!("time({fraction})"),
            "'-01:02:03.45';'-00:00:00.01';'838:59:59';'-838:59:59';0",
            time,
        ));
        cases.push(case(&format!("datetime({fraction})"), "0;'2020-00-00';'9999-12-31 23:59:59'", |rng| {
            moment(rng, 1..9999)
        }));
        cases.push(case(
            &format!("timestamp({fraction}) null"),
            "0;'1970-01-01 00:00:01';'2038-01-19 03:14:07'",
            |rng| moment(rng, 1971..2038),
        ));
    }
    for charset in source
        .lines("select character_set_name from information_schema.character_sets where character_set_name <> 'binary'")
    {
        cases.push(case(&format!("char(9) character set {charset}"), "'';'a  ';' \\\\~'", |rng| text(rng, 9)));
    }
    let labels = |count: usize| (0..count).map(|label| format!("'l{label}'")).collect::<Vec<_>>().join(",");
    cases.extend([
        case("year", "0;1901;2155", |rng| rng.u16(1901..2156).to_string()),
        case("date", "0;'2020-02-00';'9999-12-31'", |rng| moment(rng, 1..9999)),
        case("decimal(7,2) zerofill", "1.5", |rng| format!("0{}", digits(rng, 5))),
        case("float", "0.1;1e-45;3.4e38", double),
        case("double", "0.1;5e-324;1.7976931348623157e308", double),
        case("float(7,3)", "0.1;-9999.999", |rng| format!("0.{}1e4", digits(rng, 8))),
        case("double(12,4)", "0.1", |rng| format!("-0.{}1e8", digits(rng, 12))),
        case("char(100)", "repeat('🌲', 100);'a  '", |rng| text(rng, 100)),
        case("varchar(63)", "'a  '", |rng| text(rng, 63)),
        case("varchar(64)", "repeat('🌲', 64)", |rng| text(rng, 64)),
        case("tinytext character set latin1", "x'818d8f909d80'", |rng| text(rng, 50)),
        case("text character set utf16", "''", |rng| text(rng, 50)),
        case("mediumtext", "repeat('z', 70000)", |rng| text(rng, 5)),
        case("longblob", "''", |rng| format!("x'{}'", bytes(rng, 9))),
        case("binary(6)", "'';'a ';x'00'", |rng| format!("x'{}'", bytes(rng, 6))),
        case("varbinary(300)", "x'6100'", |rng| format!("x'{}'", bytes(rng, 6))),
        case("enum('', 'a''b', 'c\\\\d', 'e,f', 'g\\nh', 'why?', 'x', 'é')", "0;1;2;3;4;5;6;7;8", |rng| {
            rng.u8(..9).to_string()
        }),
        case(&format!("enum({}) character set latin1", labels(300)), "300", |rng| rng.u16(1..301).to_string()),
        case("set('a', 'ü', 'b''c', '?')", "0;15", |rng| rng.u8(..16).to_string()),
        case(&format!("set({})", labels(64)), "'l0,l63'", |rng| rng.u64(..1 << 63).to_string()),
        case("geometry", "ST_GeomFromText('LINESTRING(0 0, 1.5 2)')", |rng| format!("point({}, 1)", double(rng))),
        case("int invisible", "", |rng| rng.i32(..).to_string()),
        case("bigint as (c4 * 2) stored", "", |_| "default".into()),
        case("varchar(30) as (concat(c6, 'é')) virtual", "", |_| "default".into()),
    ]);
    if source.engine() == Engine::MySql {
        let edges = "'null';'-0.0';'[1e15, 1e14, 1234567890123456.5, 1e-15, 1e-16]';json_array(repeat('x', 70000), 70000, json_object('a', -1))";
        cases.push(case("json", edges, |rng| format!("json_array({})", json(rng, 3))));
    } else {
        cases.extend([
            case("json", "'{\"b\": 1,  \"b\": 2.50}'", |rng| format!("json_array({})", double(rng))),
            case("uuid", "uuid();'00000000-0000-0000-0000-000000000000'", |rng| {
                format!("'{}1{}8{}'", bytes(rng, 6), &bytes(rng, 2)[1..], &bytes(rng, 8)[1..])
            }),
            case("inet6", "'::';'::1';'::1.2.3.4';'::ffff:1.2.3.4';'1::';'1:0:2:3:4:5:6:7'", |rng| {
                format!("x'{}'", bytes(rng, 16))
            }),
            case("inet4", "'0.0.0.0'", |rng| format!("x'{}'", bytes(rng, 4))),
        ]);
    }
    cases
}

fn a_logged_value_equals_the_loaded_one(engine: Engine) {
    let (desk, source, mut rng) = (Desk::new(), Database::followable(engine), Rng::with_seed(11));
    let cases = cases(&source);
    let names: Vec<String> = (0..cases.len()).map(|column| format!("c{column}")).collect();
    let columns = names.iter().zip(&cases).map(|(name, (declaration, ..))| format!(", {name} {declaration}"));
    source.execute(&format!("create table t (id int primary key{})", columns.collect::<String>()));
    // The first keeps zero dates as text, and the second takes typed values.
    let targets = [(Database::new(engine), &[][..]), (Database::new(Engine::Sqlite), &["--zero-dates-as-null"])];
    let flows = targets.each_ref().map(|(target, flags)| Flow::of_table(&desk, &source, target, flags));
    flows.iter().for_each(|flow| drop(flow.catch_up()));

    let mut session = source.session();
    session.execute("set sql_mode = ''");
    for id in 0..RANDOM_ROWS {
        let value = |(_, edges, random): &Case| match edges.split(';').nth(id).filter(|edge| !edge.is_empty()) {
            Some(edge) => edge.into(),
            None => {
                Some(random(&mut rng)).filter(|value| value == "default" || rng.u8(..10) > 0).unwrap_or("null".into())
            }
        };
        let values = cases.iter().map(value).collect::<Vec<_>>().join(", ");
        session.execute(&format!("insert into t (id, {}) values ({id}, {values})", names.join(", ")));
    }
    session.execute("update t set c4 = 7 where id % 7 = 6; update t set id = -id where id % 9 = 8; delete from t where id % 20 = 19");

    for ((target, flags), flow) in targets.iter().zip(flows) {
        assert!(!flow.has_to_reload());
        desk.copy(&[&[&*source.table("t"), &target.table("loaded")], *flags].concat()).succeeds();
        for (name, (declaration, ..)) in names.iter().zip(&cases) {
            let [logged, loaded] = ["t", "loaded"]
                .map(|table| target.lines(&format!("select id, {name}, hex({name}) from {table} order by id")));
            assert!(logged.len() == loaded.len() && logged.len() > RANDOM_ROWS * 9 / 10);
            logged.iter().zip(&loaded).for_each(|(logged, loaded)| assert_eq!(logged, loaded, "{declaration}"));
        }
    }
}

on_two_engines!(mariadb: MariaDb, mysql: MySql; a_logged_value_equals_the_loaded_one);
