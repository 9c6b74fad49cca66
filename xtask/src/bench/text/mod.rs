//! Compares the text functions with Python's `transformers` on the same models: their answers, then their speed.

mod headlines;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rowlift_testkit::{cache, command};
use serde_json::{Value, json};

use super::measure::{Usage, measure};
use crate::cargo;

#[derive(clap::Args)]
pub struct Options {
    /// Headlines to time; with 0, only the answers are compared
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u16).range(..=10_000))]
    rows: u16,
    /// Time this binary instead of building one
    #[arg(long, value_name = "PATH")]
    rowlift: Option<PathBuf>,
}

const PACKAGES: [&str; 2] = ["torch==2.16.0", "transformers==5.27.1"];
const LABELS: &str = "business,politics,sport,science,health,technology,weather,culture,crime,travel";
/// Each function's name, and its call.
const FUNCTIONS: [(&str, &str); 3] = [
    ("entities", "entities(text)"),
    ("categorize", "categorize(text, 'LABELS')"),
    ("sentiment", "named_struct('label', sentiment(text), 'score', sentiment_score(text))"),
];
/// Rowlift rounds scores to four places.
const TOLERANCE: f64 = 0.0002;

struct Contenders {
    rowlift: PathBuf,
    python: PathBuf,
    folder: tempfile::TempDir,
}

struct Outcome {
    usage: Usage,
    answers: Vec<Value>,
}

impl Contenders {
    /// Runs a command that ends in an input and an output file. It starts with no answers from earlier runs.
    fn run(&self, command: &mut Command, texts: &[String]) -> Result<(Usage, Value)> {
        let folder = tempfile::tempdir_in(&self.folder)?;
        let [input, output] = ["in.json", "out.json"].map(|name| folder.path().join(name));
        fs::write(&input, texts.iter().map(|text| json!({"text": text})).collect::<Value>().to_string())?;
        command.arg(input).arg(&output).env("XDG_CACHE_HOME", folder.path());
        let usage = measure(command.env("HF_HUB_CACHE", cache::folder().join("models")))?;
        Ok((usage, serde_json::from_slice(&fs::read(output)?)?))
    }

    fn ours(&self, call: &str, texts: &[String]) -> Result<Outcome> {
        let selection = format!("{} as answer", call.replace("LABELS", LABELS));
        let (usage, rows) = self.run(Command::new(&self.rowlift).args(["copy", "--select", &selection]), texts)?;
        Ok(Outcome {
            usage,
            answers: rows.as_array().context("no rows")?.iter().map(|row| row["answer"].clone()).collect(),
        })
    }

    /// Also gives the seconds that it took once it was loaded.
    fn theirs(&self, function: &str, texts: &[String], is_offline: bool) -> Result<(Outcome, f64)> {
        let mut python = Command::new(&self.python);
        python.args(["-c", include_str!("peer.py"), function, LABELS]).env("HF_HUB_DISABLE_TELEMETRY", "1");
        // Python would otherwise compile its libraries in every run.
        python.env_remove("PYTHONDONTWRITEBYTECODE");
        let (usage, result) = self.run(python.env("HF_HUB_OFFLINE", u8::from(is_offline).to_string()), texts)?;
        let answers = result["answers"].as_array().context("no answers")?.clone();
        Ok((Outcome { usage, answers }, result["seconds"].as_f64().context("no time")?))
    }
}

/// The greatest difference between two numbers, or infinity if anything else differs.
fn distance(ours: &Value, theirs: &Value) -> f64 {
    match (ours, theirs) {
        (Value::Array(ours), Value::Array(theirs)) if ours.len() == theirs.len() => {
            ours.iter().zip(theirs).map(|(ours, theirs)| distance(ours, theirs)).fold(0.0, f64::max)
        }
        (Value::Object(ours), _) => ours.iter().map(|(key, ours)| distance(ours, &theirs[key])).fold(0.0, f64::max),
        _ if let Some((ours, theirs)) = ours.as_f64().zip(theirs.as_f64()) => (ours - theirs).abs(),
        _ if ours == theirs => 0.0,
        _ => f64::INFINITY,
    }
}

/// Fails unless all answers agree, and gives the greatest difference between their scores.
fn compare(texts: &[String], ours: &Outcome, theirs: &Outcome) -> Result<f64> {
    ensure!(ours.answers.len() == texts.len() && theirs.answers.len() == texts.len(), "answers are missing");
    let pairs = || texts.iter().zip(ours.answers.iter().zip(&theirs.answers));
    let differing = pairs().filter(|(_, (ours, theirs))| distance(ours, theirs) > TOLERANCE);
    let differing: String = differing.map(|(text, (ours, theirs))| format!("\n{text}\n  {ours}\n  {theirs}")).collect();
    ensure!(differing.is_empty(), "Rowlift's answer, and then Python's:{differing}");
    Ok(pairs().map(|(_, (ours, theirs))| distance(ours, theirs)).fold(0.0, f64::max))
}

pub fn run(options: &Options) -> Result<()> {
    let venv =
        cache::entry("venv-transformers", &PACKAGES.join(" "), |folder| command::create_venv(folder, &PACKAGES))?;
    let rowlift = options.rowlift.clone().map_or_else(cargo::build_rowlift, Ok)?;
    let contenders = Contenders { rowlift, python: venv.join("bin/python"), folder: tempfile::tempdir()? };

    // These runs also download the models, and bring all files into the page cache.
    let sentences: Vec<String> = include_str!("sentences.txt").lines().map(String::from).collect();
    for (function, call) in FUNCTIONS {
        let (ours, (theirs, _)) = (contenders.ours(call, &sentences)?, contenders.theirs(function, &sentences, false)?);
        let greatest = compare(&sentences, &ours, &theirs)?;
        println!("{function}: all {} answers agree, with scores at most {greatest:.5} apart", sentences.len());
    }
    let texts = headlines::headlines(options.rows.into());
    if texts.len() < 2 {
        return Ok(());
    }
    println!(
        "\n| function | Rowlift: s / CPU s / MB | transformers: s / CPU s / MB | ratio | steady, texts a second | ratio |"
    );
    println!("|---|---|---|---|---|---|");
    for (function, call) in FUNCTIONS {
        let (start, ours) = (contenders.ours(call, &texts[..1])?, contenders.ours(call, &texts)?);
        let (theirs, seconds) = contenders.theirs(function, &texts, true)?;
        compare(&texts, &ours, &theirs)?;
        let rates = [(texts.len() - 1) as f64 / (ours.usage.wall - start.usage.wall), texts.len() as f64 / seconds];
        println!(
            "| `{function}` | {} | {} | {:.1} | {:.0} against {:.0} | {:.1} |",
            ours.usage.in_short(),
            theirs.usage.in_short(),
            theirs.usage.wall / ours.usage.wall,
            rates[0],
            rates[1],
            rates[0] / rates[1]
        );
    }
    Ok(())
}
